"""The built-in steps: plugins with no privileges, one module each, imported only when a spec uses them."""

NAMES = (
    "command",
    "copy",
    "model-check",
    "release-check",
    "safetensors-reshard",
    "sha256sums",
    "tar-index",
    "tar-pack",
    "torch-zip-convert",
    "webdataset-stats",
)
