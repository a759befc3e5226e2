"""A small transformer in JAX, with named scopes. It has no known mistake, so it is judged on its steps alone."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from harness import TINY, Meter, take_gpu

BATCH, LENGTH, WIDTH = (2, 8, 64) if TINY else (16, 1024, 1024)
SHAPES = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}


def normalize(x):
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def loss_of(blocks, x):
    for number, block in enumerate(blocks):
        with jax.named_scope(f"block{number}/attention"):
            heads = (normalize(x) @ block["qkv"]).reshape(BATCH, LENGTH, 3, -1, 64)
            mixed = jax.nn.dot_product_attention(heads[:, :, 0], heads[:, :, 1], heads[:, :, 2], is_causal=True)
            x += mixed.reshape(x.shape) @ block["out"]
        with jax.named_scope(f"block{number}/mlp"):
            x += jax.nn.silu(normalize(x) @ block["up"]) @ block["down"]
    return jnp.square(x.astype(jnp.float32)).mean()


@jax.jit
def train_step(blocks, x):
    loss, gradients = jax.value_and_grad(loss_of)(blocks, x)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, blocks, gradients), loss


def random(shape, scale):
    return (generator.standard_normal(shape, np.float32) * scale).astype(jnp.bfloat16)


# Autotuning would take most of the job's time, and reserving most of the GPU some more.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
)
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
generator = np.random.default_rng(0)
blocks = [{name: random(shape, 0.02) for name, shape in SHAPES.items()} for _ in range(2)]
inputs = random((BATCH, LENGTH, WIDTH), 1)
take_gpu()
blocks, inputs = jax.device_put((blocks, inputs))
meter = Meter()
for _ in range(40):
    blocks, loss = train_step(blocks, inputs)
    loss.block_until_ready()
    meter.step()
meter.report()
