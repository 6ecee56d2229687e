"""Convolution and max pooling for the two "_cpu" graphs, on tensors that lie as [channels, width, height, batch].

ONNX Runtime is fast at large matrix products and long copies, and slow at the gradients of Conv and MaxPool. With the
batch innermost, every window position is a run of numbers, so unfolding is a few copies and a whole batch's
convolution, or either of its gradients, is one product.
"""

from edgefl.compiler.rules.cpu import convolution, pooling
