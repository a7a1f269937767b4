"""The rows of the set "fresh". Each size is given in full, and then small for the tests. They have no goals."""

from benchmarks.row import sized
from benchmarks.workloads.fresh import assorted, layers, neighbours, norms, sequences

GROUPS = {
    "Fresh norms": (
        sized("fr_softcap_logprobs", norms.SOFTCAP_LOGPROBS, B=(512, 3), V=(256000, 1003)),
        sized("fr_channel_softmax", norms.CHANNEL_SOFTMAX, B=(16, 2), C=(150, 19), H=(128, 5), W=(128, 7)),
        sized("fr_layernorm2d", norms.LAYERNORM2D, B=(128, 3), C=(192, 13), H=(56, 5), W=(56, 7)),
        sized("fr_groupnorm_silu", norms.GROUPNORM_SILU, B=(16, 2), C=(320, 96), H=(128, 5), W=(128, 7)),
        sized("fr_reverse_kl", norms.REVERSE_KL, T=(2048, 5), V=(50257, 331)),
        sized("fr_layernorm_int8", norms.LAYERNORM_INT8, T=(16384, 7), N=(5120, 331)),
        sized("fr_adaln_bwd", norms.ADALN_BWD, B=(16, 3), T=(1024, 19), N=(3072, 67)),
        sized("fr_batchnorm_bwd", norms.BATCHNORM_BWD, B=(64, 3), C=(256, 5), H=(56, 7), W=(56, 11)),
        sized("fr_bias_gelu_bwd", norms.BIAS_GELU_BWD, T=(8192, 37), N=(12288, 67)),
        sized("fr_head_norm_bwd", norms.HEAD_NORM_BWD, T=(16384, 19), H=(32, 3), D=(128, 24)),
    ),
    "Fresh scatters, ragged ranges and scans": (
        sized("fr_scatter_mean", sequences.SCATTER_MEAN, E=(1166243, 67), V=(169343, 29), D=(128, 11)),
        sized("fr_moe_combine_bwd", sequences.MOE_COMBINE_BWD, T=(4096, 7), K=(8, 3), D=(4096, 67)),
        sized("fr_penalties", sequences.PENALTIES, B=(256, 3), V=(128256, 331), L=(2048, 37)),
        sized("fr_mean_pool", sequences.MEAN_POOL, B=(256, 5), T=(131072, 157), D=(1024, 35)),
        sized("fr_edge_softmax", sequences.EDGE_SOFTMAX, V=(131072, 29), E=(4194304, 157), H=(8, 3)),
        sized("fr_gae", sequences.GAE, B=(4096, 3), T=(4096, 331)),
        sized("fr_top_p_sorted", sequences.TOP_P_SORTED, B=(256, 3), V=(128256, 1003)),
        sized("fr_chunk_decay", sequences.CHUNK_DECAY, B=(8, 2), T=(4096, 192), C=(2048, 11)),
    ),
    "Fresh windows, exchanges and packed formats": (
        sized("fr_relu_maxpool2d", neighbours.RELU_MAXPOOL2D, B=(128, 2), C=(64, 3), H=(112, 14), W=(112, 19)),
        sized("fr_depthwise_nhwc", neighbours.DEPTHWISE_NHWC, B=(128, 2), H=(56, 7), W=(56, 9), C=(144, 11)),
        sized("fr_prune_2_of_4", neighbours.PRUNE_2_OF_4, M=(14336, 7), N=(4096, 332)),
        sized("fr_norm_rope_pairs", neighbours.NORM_ROPE_PAIRS, B=(4, 2), T=(4608, 7), H=(24, 3)),
        sized("fr_awq_dequant", neighbours.AWQ_DEQUANT, K=(4096, 256), N=(28672, 24)),
        sized("fr_kv_int4", neighbours.KV_INT4, T=(131072, 19), H=(8, 3), D=(128, 128)),
    ),
    "Fresh layers and losses": (
        sized("fr_head_l2norm", layers.HEAD_L2NORM, T=(16384, 7), H=(16, 3), D=(128, 24)),
        sized("fr_swiglu_bwd", layers.SWIGLU_BWD, M=(16384, 7), N=(2880, 67)),
        sized("fr_focal_loss", layers.FOCAL_LOSS, B=(8, 2), A=(120087, 37), C=(80, 11)),
        sized("fr_token_entropy", layers.TOKEN_ENTROPY, T=(2048, 3), V=(151936, 1003)),
        sized("fr_adain", layers.ADAIN, B=(32, 2), C=(256, 3), H=(96, 7), W=(96, 11)),
        sized("fr_blur_pool", layers.BLUR_POOL, B=(64, 2), C=(128, 3), H=(112, 8), W=(112, 19)),
        sized("fr_returns", layers.RETURNS, T=(2048, 67), E=(16384, 11)),
        sized("fr_segment_max", layers.SEGMENT_MAX, N=(524288, 157), D=(300, 35), G=(8192, 5)),
        sized("fr_page_dequant", layers.PAGE_DEQUANT, N=(8192, 5), S=(16, 3), H=(8, 2), D=(128, 24)),
        sized("fr_calibrate", layers.CALIBRATE, B=(8, 2), T=(2048, 19), C=(8192, 67)),
    ),
    "Fresh programs of other kinds": (
        sized("fr_dpo_logprobs", assorted.DPO_LOGPROBS, B=(8, 2), T=(512, 5), V=(100352, 331)),
        sized("fr_weight_norm", assorted.WEIGHT_NORM, C=(2048, 5), J=(1024, 19), K=(31, 3)),
        sized("fr_sandwich_norm", assorted.SANDWICH_NORM, T=(16384, 7), N=(3584, 67)),
        sized("fr_distill_grad", assorted.DISTILL_GRAD, T=(2048, 5), V=(49152, 331)),
        sized("fr_squeeze_excite", assorted.SQUEEZE_EXCITE, B=(256, 2), C=(480, 5), H=(28, 5), W=(28, 7)),
        sized("fr_lion", assorted.LION, N=(100_000_000, 1003)),
        sized("fr_token_shift", assorted.TOKEN_SHIFT, B=(8, 2), T=(4096, 19), C=(2560, 11)),
        sized("fr_sobel", assorted.SOBEL, B=(32, 2), H=(1080, 9), W=(1920, 37)),
        sized("fr_drawdown", assorted.DRAWDOWN, S=(4096, 3), T=(20000, 331)),
        sized("fr_gptq_dequant", assorted.GPTQ_DEQUANT, K=(8192, 256), N=(14336, 24)),
    ),
}
