"""Read, change and report on the attention of any model, without editing the model."""

from attncore.probing.readers import dot_product, edge_softmax, matrix, multi_head

__all__ = ["dot_product", "edge_softmax", "matrix", "multi_head"]  # which register themselves
