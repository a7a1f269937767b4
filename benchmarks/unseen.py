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
    "More unseen programs": (
        sized("un_frobenius_norm", unseen.FROBENIUS_NORM, B=(16, 2), C=(64, 3), H=(256, 7), W=(256, 11)),
        sized("un_avgpool1d", unseen.AVGPOOL1D, B=(16, 2), C=(128, 3), L=(32768, 37)),
        sized("un_transmittance", unseen.TRANSMITTANCE, R=(131072, 5), S=(192, 37)),
        sized("un_adafactor", unseen.ADAFACTOR, M=(14336, 19), N=(4096, 35)),
        sized("un_draft_residual", unseen.DRAFT_RESIDUAL, B=(320, 3), V=(128256, 331)),
        sized("un_pixel_shuffle", unseen.PIXEL_SHUFFLE, B=(8, 2), C=(64, 3), H=(180, 5), W=(320, 7)),
        sized("un_embed_norm", unseen.EMBED_NORM, B=(256, 2), T=(512, 5), V=(30522, 11), D=(768, 35)),
        sized("un_total_variation", unseen.TOTAL_VARIATION, T=(2048, 3), V=(50257, 331)),
        sized("un_upsample_bwd", unseen.UPSAMPLE_BWD, B=(32, 2), H=(64, 3), W=(64, 5), C=(320, 11)),
        sized("un_dispatch_fp8", unseen.DISPATCH_FP8, T=(16384, 5), D=(5120, 67)),
    ),
}
