"""The collector's handling of the names that XLA gives to NVTX."""

PROGRAM = """
from ctypes import c_char_p, c_int, c_void_p
import struct
from standin import cuda, nvtx

cuda.init()
xla = nvtx.Domain("TSL")
for number in range(10_100):
    xla.push(f"XlaPass:#name=dce,module=gemm_fusion_dot.{number},program_id=-1#"); xla.pop()

def push_registered(text):
    handle = nvtx._call(nvtx.DOMAINS, 10, c_void_p, xla._handle, c_char_p(text.encode()))
    nvtx._call(nvtx.DOMAINS, 4, c_int, xla._handle, c_char_p(struct.pack("32xi4xQ", 3, handle or 0)))

push_registered("XlaModule:#hlo_module=jit_step,program_id=7#")
for path in ("jvp(mlp)/tanh", "jvp(mlp)/" + "long/" * 60 + "tanh"):
    push_registered(f"Thunk:#name={path},hlo_op=fusion.2,unique_hlo_op_id=4294967297#")
    cuda.launch("fusion_2", 100)
    xla.pop()
xla.push("Thunk:#hlo_op=copy.1,unique_hlo_op_id=5#"); xla.pop()
xla.pop()
"""


def test_compiler_stages_are_dropped_and_a_long_thunk_keeps_its_op(standin):
    standin("run", standin.write("program.py", PROGRAM))
    with standin.only_session() as session:
        assert {each.name for each in session.range_names()} == {
            "XlaModule:#hlo_module=jit_step,program_id=7#",
            "Thunk:#name=jvp(mlp)/tanh,hlo_op=fusion.2#",
            ("Thunk:#name=jvp(mlp)/" + "long/" * 60)[:179] + "...,hlo_op=fusion.2#",
            "Thunk:#hlo_op=copy.1#",
        }
