"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Written after the planner": (
        sized("un_head_l2norm", unseen.HEAD_L2NORM, T=(16384, 7), H=(16, 3), D=(128, 24)),
        sized("un_swiglu_bwd", unseen.SWIGLU_BWD, M=(16384, 7), N=(2880, 67)),
        sized("un_focal_loss", unseen.FOCAL_LOSS, B=(8, 2), A=(120087, 37), C=(80, 11)),
        sized("un_token_entropy", unseen.TOKEN_ENTROPY, T=(2048, 3), V=(151936, 1003)),
        sized("un_adain", unseen.ADAIN, B=(32, 2), C=(256, 3), H=(96, 7), W=(96, 11)),
        sized("un_blur_pool", unseen.BLUR_POOL, B=(64, 2), C=(128, 3), H=(112, 8), W=(112, 19)),
        sized("un_returns", unseen.RETURNS, T=(2048, 67), E=(16384, 11)),
        sized("un_segment_max", unseen.SEGMENT_MAX, N=(524288, 157), D=(300, 35), G=(8192, 5)),
        sized("un_page_dequant", unseen.PAGE_DEQUANT, N=(8192, 5), S=(16, 3), H=(8, 2), D=(128, 24)),
        sized("un_calibrate", unseen.CALIBRATE, B=(8, 2), T=(2048, 19), C=(8192, 67)),
    ),
}
