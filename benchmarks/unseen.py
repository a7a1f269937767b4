"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Unseen programs": (
        sized("un_instance_norm", unseen.INSTANCE_NORM, B=(16, 2), C=(64, 3), H=(224, 7), W=(224, 11)),
        sized("un_masked_cumsum", unseen.MASKED_CUMSUM, M=(4096, 3), N=(20480, 331)),
        sized("un_triplet_loss", unseen.TRIPLET_LOSS, B=(32768, 19), D=(1536, 67)),
        sized("un_maxpool3d", unseen.MAXPOOL3D, B=(8, 2), C=(32, 2), D=(48, 5), H=(112, 6), W=(112, 9)),
        sized("un_norm_group_int8", unseen.NORM_GROUP_INT8, T=(8192, 5), N=(7168, 384)),
        sized("un_sectioned_rope", unseen.SECTIONED_ROPE, T=(24576, 7), H=(28, 3), P=(4096, 11)),
        sized("un_grammar_mask", unseen.GRAMMAR_MASK, B=(512, 3), V=(201088, 331)),
        sized("un_causal_softmax_bwd", unseen.CAUSAL_SOFTMAX_BWD, H=(96, 2), T=(1024, 37)),
        sized("un_gated_lru", unseen.GATED_LRU, B=(4, 2), T=(4096, 37), C=(2560, 11)),
        sized("un_layer_scale_bwd", unseen.LAYER_SCALE_BWD, B=(256, 3), T=(257, 19), N=(1152, 35)),
    ),
}
