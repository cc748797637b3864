"""The trainable models. Each subpackage holds one model's trainer, tasks and kernels."""
