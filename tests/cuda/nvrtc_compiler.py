"""Compile the CUDA source for a GPU architecture, which requires no GPU."""

from cuda.bindings import nvrtc

from mlp_accel.kernels.cuda.source import COMPILER_OPTIONS

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # CuPy appends these


def is_installed():
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        return False
    return True


def compile_source(architecture, text):
    """Return the machine code, and the log with the resource usage of each kernel."""
    options = (*COMPILER_OPTIONS, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v")
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        log = _read_buffer(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
        return _read_buffer(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read_buffer(program, get_size, get):
    buffer = bytearray(get_size(program)[1])
    get(program, buffer)
    return bytes(buffer)
