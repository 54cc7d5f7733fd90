"""The one helper of onnxruntime.transformers that running a model needs."""

__all__: list[str] = []
