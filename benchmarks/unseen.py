"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Unseen programs": (
        sized("un_smoothed_loss_grad", unseen.SMOOTHED_LOSS_GRAD, T=(2048, 3), V=(65024, 331)),
        sized("un_weight_standardize", unseen.WEIGHT_STANDARDIZE, outputs=(3072, 3), inputs=(1536, 11)),
        sized("un_film_bwd", unseen.FILM_BWD, B=(32, 2), T=(2048, 19), C=(1280, 11)),
        sized("un_pad_sequences", unseen.PAD_SEQUENCES, B=(64, 2), T=(65536, 19), D=(1024, 3)),
        sized("un_cluster_sums", unseen.CLUSTER_SUMS, N=(262144, 37), D=(256, 3)),
        sized("un_unsharp_mask", unseen.UNSHARP_MASK, B=(24, 2), H=(1080, 7), W=(1920, 19)),
        sized("un_cumulative_softmax", unseen.CUMULATIVE_SOFTMAX, M=(65536, 5), N=(1150, 67)),
        sized("un_haar", unseen.HAAR, B=(384, 2), H=(512, 6), W=(512, 22)),
        sized("un_stats_pool", unseen.STATS_POOL, B=(128, 2), C=(1536, 3), T=(301, 37)),
        sized("un_mix_layers", unseen.MIX_LAYERS, L=(12, 3), T=(8192, 5), D=(2048, 19)),
    ),
}
