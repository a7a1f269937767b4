"""The rows of the set "unseen". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads import unseen

GROUPS = {
    "Unseen programs": (
        sized("un_clip_samples", unseen.CLIP_SAMPLES, B=(256, 3), N=(442368, 331)),
        sized("un_shape_stats", unseen.SHAPE_STATS, M=(16384, 3), N=(6000, 331)),
        sized("un_double_centre", unseen.DOUBLE_CENTRE, M=(8000, 19), N=(8000, 35)),
        sized("un_last_tokens", unseen.LAST_TOKENS, B=(128, 3), L=(2048, 19), D=(2048, 11)),
        sized("un_confusion", unseen.CONFUSION, N=(268435456, 1003)),
        sized("un_response_norm", unseen.RESPONSE_NORM, B=(256, 2), C=(96, 7), H=(55, 3), W=(55, 5)),
        sized("un_energy_norm", unseen.ENERGY_NORM, B=(128, 2), F=(128, 3), T=(4000, 67)),
        sized("un_prepare_images", unseen.PREPARE_IMAGES, B=(256, 3), H=(384, 5), W=(384, 7)),
        sized("un_soft_argmax", unseen.SOFT_ARGMAX, B=(1024, 2), K=(17, 3), H=(96, 7), W=(72, 5)),
        sized("un_diffuse", unseen.DIFFUSE, D=(384, 3), H=(384, 5), W=(384, 11)),
    ),
}
