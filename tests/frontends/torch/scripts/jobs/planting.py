"""The planted bug, for jobs whose library builds the process group and shards the model."""

import os


def scale_gradient(module, factor):
    """Scales the gradient of `module.weight`. One process has no bug."""

    def plant(module, inputs):
        # FSDP gives a module its whole weight only now.
        if module.weight.requires_grad and not module.weight._backward_hooks:
            module.weight.register_hook(lambda gradient: gradient * factor)

    if factor != 1 and int(os.environ["WORLD_SIZE"]) > 1:
        module.register_forward_pre_hook(plant)
