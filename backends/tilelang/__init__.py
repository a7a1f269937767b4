class TileLangBackend:
    name = "tilelang"
