"""Makes Triton's interpreter faster, without changing what it computes."""

import dataclasses
import functools
import sys


def speed_up():
    from triton.language import core
    from triton.runtime import interpreter

    patch_the_language_once_a_launch(interpreter)
    share_shapes(core)
    # It repeats each integer operation in 64 bits, for an assertion that only debug mode makes.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    numpy_type, known = interpreter._get_np_dtype, {}
    interpreter._get_np_dtype = lambda kind: known.get(kind.name) or known.setdefault(kind.name, numpy_type(kind))


def speed_up_once_imported():
    """For the `sitecustomize` of a program that must choose the interpreter by itself."""

    class Finder:
        @staticmethod
        def find_spec(*_):
            if hasattr(sys.modules.get("triton.runtime.interpreter"), "InterpretedFunction") and not done:
                done.append(True)
                speed_up()

    done = []
    sys.meta_path.insert(0, Finder)


def patch_the_language_once_a_launch(interpreter):
    """The interpreter does it again at every call of one jit function by another, `tl.sum` and `tl.cdiv` included."""
    patch, launch, modules = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_if_new(function):
        if id(function.__globals__) in modules:
            return None
        modules.add(id(function.__globals__))
        return patch(function)

    def launch_afresh(*args, **kwargs):
        modules.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_if_new, launch_afresh


def share_shapes(core):
    """Every value validates and wraps its shape anew, which takes longer than the arithmetic on a small block."""
    init_block, init_tensor, blocks, tensors = core.block_type.__init__, core.tensor.__init__, {}, {}

    @functools.wraps(init_block)
    def block(self, element_ty, shape):
        sides = [getattr(side, "value", side) for side in shape]
        if not all(type(side) is int for side in sides):
            return init_block(self, element_ty, shape)
        if (key := (element_ty.name, *sides)) not in blocks:
            init_block(self, element_ty, shape)
            blocks[key] = dict(vars(self))
        return vars(self).update(blocks[key], element_ty=element_ty)

    @functools.wraps(init_tensor)
    def tensor(self, handle, type):
        if (key := getattr(type, "name", None)) is None:
            return init_tensor(self, handle, type)
        if key not in tensors:
            init_tensor(self, None, type)
            tensors[key] = dict(vars(self))
        return vars(self).update(tensors[key], handle=handle, type=type, dtype=type.scalar)

    core.block_type.__init__, core.tensor.__init__ = block, tensor
