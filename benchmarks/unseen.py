"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Unseen programs": (
        sized("un_huber_loss", unseen.HUBER_LOSS, M=(32768, 19), N=(4096, 67)),
        sized("un_strided_depthwise", unseen.STRIDED_DEPTHWISE, B=(64, 2), C=(96, 3), H=(112, 7), W=(112, 12)),
        sized("un_whiten", unseen.WHITEN, B=(4096, 3), T=(12288, 331)),
        sized("un_geglu_int8", unseen.GEGLU_INT8, T=(8192, 5), N=(12288, 67)),
        sized("un_token_rank", unseen.TOKEN_RANK, T=(1024, 3), V=(151665, 331)),
        sized("un_lightning_step", unseen.LIGHTNING_STEP, B=(96, 2), H=(64, 3), D=(96, 12)),
        sized("un_prelu_bwd", unseen.PRELU_BWD, B=(128, 3), C=(128, 5), H=(56, 5), W=(56, 7)),
        sized("un_two_way_smoothing", unseen.TWO_WAY_SMOOTHING, B=(32, 2), C=(512, 3), T=(3000, 37)),
        sized("un_temporal_shift", unseen.TEMPORAL_SHIFT, B=(16, 2), T=(8, 3), C=(256, 16), H=(56, 3), W=(56, 5)),
        sized("un_fp8_cache_write", unseen.FP8_CACHE_WRITE, T=(131072, 19), H=(8, 3), D=(128, 24)),
    ),
}
