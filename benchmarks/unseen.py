"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Written after the planner": (
        sized("un_dpo_logprobs", unseen.DPO_LOGPROBS, B=(8, 2), T=(512, 5), V=(100352, 331)),
        sized("un_weight_norm", unseen.WEIGHT_NORM, C=(2048, 5), J=(1024, 19), K=(31, 3)),
        sized("un_sandwich_norm", unseen.SANDWICH_NORM, T=(16384, 7), N=(3584, 67)),
        sized("un_distill_grad", unseen.DISTILL_GRAD, T=(2048, 5), V=(49152, 331)),
        sized("un_squeeze_excite", unseen.SQUEEZE_EXCITE, B=(256, 2), C=(480, 5), H=(28, 5), W=(28, 7)),
        sized("un_lion", unseen.LION, N=(100_000_000, 1003)),
        sized("un_token_shift", unseen.TOKEN_SHIFT, B=(8, 2), T=(4096, 19), C=(2560, 11)),
        sized("un_sobel", unseen.SOBEL, B=(32, 2), H=(1080, 9), W=(1920, 37)),
        sized("un_drawdown", unseen.DRAWDOWN, S=(4096, 3), T=(20000, 331)),
        sized("un_gptq_dequant", unseen.GPTQ_DEQUANT, K=(8192, 256), N=(14336, 24)),
    ),
}
