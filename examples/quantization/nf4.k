# The levels of 4-bit NormalFloat (Dettmers, Pagnoni, Holtzman and Zettlemoyer, 2023).
const LEVELS: f32[16] = [
    -1,
    -0.6961928,
    -0.52507305,
    -0.39491749,
    -0.28444138,
    -0.18477343,
    -0.09105004,
    0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1
]

# bitsandbytes puts the first of two codes in a byte's high bits, and so neighbours swap.
kernel dequantize_nf4[G = 64](codes: u4[N], absmax: f32[N // G]) -> (y: bf16[N]) {
    require N % G == 0
    y[n] = LEVELS[codes.clamp[n ^ 1]] * absmax[n // G]
}
