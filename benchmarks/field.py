"""The rows of the set "field". Each size is given in full, and then small for the tests."""

from benchmarks.row import sized
from benchmarks.workloads.field import kernelbench, serving, training

_IMAGES = {"B": (8, 3), "C": (64, 5), "H": (512, 7), "W": (512, 11)}
_CUBE = {"B": (8, 3), "M": (4096, 67), "N": (4095, 35)}
_VOCABULARY = (151936, 1003)
_ACTIVATIONS = {"M": (16384, 37), "N": (4096, 67)}
_SEQUENCES = {"B": (8, 2), "T": (4096, 19), "C": (2048, 11)}
_HEADS = {"HK": (16, 2), "H": (32, 4), "DK": (128, 24), "DV": (128, 10)}

GROUPS = {
    "KernelBench level 1": (
        sized("kb2_matmul", kernelbench.MATMUL, M=(2048, 19), K=(2048, 37), N=(2048, 23)),
        sized("kb4_matvec", kernelbench.MATVEC, M=(128, 7), K=(1048576, 1031)),
        sized("kb23_softmax", kernelbench.SOFTMAX, 1.15, M=(341, 5), N=(393216, 1031)),
        sized("kb26_gelu", kernelbench.GELU, M=(341, 5), N=(393216, 331)),
        sized("kb33_batchnorm", kernelbench.BATCHNORM, 1.35, **_IMAGES),
        sized("kb36_rmsnorm", kernelbench.RMSNORM, 1.08, **_IMAGES),
        sized("kb38_l1norm", kernelbench.L1NORM, 1.15, M=(2048, 5), N=(65535, 331)),
        sized("kb40_layernorm", kernelbench.LAYERNORM, 1.7, B=(16, 3), C=(64, 5), H=(256, 7), W=(256, 11)),
        sized("kb41_maxpool1d", kernelbench.MAXPOOL1D, 1.12, B=(10, 2), C=(192, 3), L=(65536, 131)),
        sized("kb45_avgpool2d", kernelbench.AVGPOOL2D, 1.08, B=(1, 2), C=(64, 3), H=(2048, 35), W=(2048, 47)),
        sized("kb46_avgpool3d", kernelbench.AVGPOOL3D, B=(1, 2), C=(32, 3), T=(128, 7), H=(128, 9), W=(256, 13)),
        sized("kb47_sum", kernelbench.SUM, **_CUBE),
        sized("kb51_argmax", kernelbench.ARGMAX, 1.1, **_CUBE),
        sized("kb85_depthwise_3x7", kernelbench.DEPTHWISE_3X7, 1.12, B=(32, 2), C=(128, 3), H=(128, 11), W=(256, 19)),
        sized("kb89_cumsum", kernelbench.CUMSUM, M=(4096, 5), N=(32768, 331)),
        sized("kb94_mse", kernelbench.MSE, M=(4096, 7), N=(32768, 331)),
        sized("kb95_cross_entropy", kernelbench.CROSS_ENTROPY, M=(32768, 13), V=(4096, 101)),
    ),
    "Serving": (
        sized("sv_topk_softmax", serving.TOPK_SOFTMAX, 4, T=(32768, 7), X=(128, 24)),
        sized("sv_moe_align", serving.MOE_ALIGN, 1 / 3, "PyTorch", N=(16384 * 8, 203)),
        sized("sv_moe_align_decode", serving.MOE_ALIGN, 1 / 2, "PyTorch", N=(32 * 8, 24)),
        sized("sv_min_p", serving.MIN_P, 1.2, B=(256, 3), V=_VOCABULARY),
        sized("sv_gumbel", serving.GUMBEL, B=(256, 5), V=_VOCABULARY),
        sized("sv_gumbel_decode", serving.GUMBEL_DECODE, B=(8, 5), V=_VOCABULARY),
        sized("sv_top_k_mask", serving.TOP_K_MASK, 2.5, B=(256, 3), V=_VOCABULARY),
        sized("sv_nvfp4_quant", serving.NVFP4_QUANT, 1.3, M=(16384, 133), N=(7168, 192)),
        sized("sv_mxfp4_dequant", serving.MXFP4_DEQUANT, 1.15, M=(46080, 7), N=(1440, 48)),
        sized("sv_hadamard128", serving.HADAMARD128, 1.15, M=(8192 * 64, 7)),
        sized("sv_gather_cache", serving.GATHER_CACHE, 1.15, B=(16, 3), T=(131072, 157), D=(576, 24)),
        sized("sv_paged_attention", serving.PAGED_ATTENTION, 2, B=(32, 3), H=(32, 6), HK=(8, 2), W=(128, 3)),
        sized("sv_gemv_int4_decode", serving.GEMV_INT4_DECODE, 1.7, N=(28672, 7), K=(4096, 384)),
        sized("sv_sinkhorn", serving.SINKHORN, 1 / 5, "PyTorch", T=(16384, 7)),
        sized("sv_gated_rmsnorm", serving.GATED_RMSNORM, 1.1, T=(8192, 5), N=(8192, 8 * 13)),
        sized("sv_gdn_step", serving.GDN_STEP, 1.15, B=(128, 3), **_HEADS),
        sized("sv_gdn_step_decode", serving.GDN_STEP, B=(4, 3), **_HEADS),
    ),
    "Training": (
        sized("tr_add_rmsnorm_bwd", training.ADD_RMSNORM_BWD, 1.12, **_ACTIVATIONS),
        sized("tr_dyt_bwd", training.DYT_BWD, 1.25, **_ACTIVATIONS),
        sized("tr_cross_entropy_inplace", training.CROSS_ENTROPY_INPLACE, 1.3, M=(4096, 13), V=(128256, 331)),
        sized("tr_mingru_bwd", training.MINGRU_BWD, 1.4, B=(8, 2), T=(4096, 37), C=(1536, 11)),
        sized(
            "tr_selective_scan_bwd", training.SELECTIVE_SCAN_BWD, 1 / 14, "PyTorch", B=(2, 2), T=(2048, 19), C=(1536, 5)
        ),
        sized("tr_conv_bwd", training.CONV_BWD, 1.6, **_SEQUENCES),
        sized("tr_conv_bwd_scatter", training.CONV_BWD_SCATTER, 1.6, **_SEQUENCES),
        sized("tr_embedding_bwd", training.EMBEDDING_BWD, 2.5, T=(32768, 67), V=(50304, 13), D=(2048, 35)),
        sized("tr_ssim_loss_grad", training.SSIM_LOSS_GRAD, 12, C=(12, 2), H=(1080, 17), W=(1920, 23)),
    ),
}
