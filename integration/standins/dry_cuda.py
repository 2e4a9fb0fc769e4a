"""dry_cuda.py DIR [VERSION]: puts onnxruntime-gpu in DIR/python, and CUDA libraries that compute nothing in DIR/lib.

A CUDA call that is not written in cudart.c succeeds and does nothing.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADERS = {
    13: ["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.0.88"],
    12: ["nvidia-cuda-runtime-cu12==12.8.90", "nvidia-cuda-nvcc-cu12==12.8.93"],
}


def install(target: Path, *packages: str) -> None:
    if not target.exists():
        partial = target.with_suffix(".partial")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", str(partial)]
        subprocess.run([*pip, *packages], check=True)
        partial.rename(target)


def stub(name: str) -> str:
    if name == "cudnnGetVersion":
        return f"long {name}() {{ return 91002; }}"
    if "Create" in name and not re.match("cuda|cu[A-Z]", name):
        return f"int {name}(void **handle) {{ *handle = (void *)64; return 0; }}"
    if re.search("[gG]emm|LtMatmul$", name):
        return f"int {name}() {{ __atomic_add_fetch(&dry_cuda_counts[8], 1, 0); return 0; }}"
    return f"int {name}() {{ return 0; }}"


def link(library: Path, names: set[str], *more: object) -> None:
    source = "extern long dry_cuda_counts[];\n" + "\n".join(map(stub, sorted(names)))
    versions = library.with_name("versions.map")
    versions.write_text(f"{library.name.replace('-', '_')} {{ global: *; }};")
    flags = [f"-Wl,-soname,{library.name}", f"-Wl,--version-script={versions}", *map(str, more)]
    subprocess.run(
        ["gcc", "-w", "-shared", "-fPIC", "-o", library, *flags, "-x", "c", "-"], input=source, text=True, check=True
    )
    versions.unlink()


def main() -> None:
    root, version = Path(sys.argv[1]), (sys.argv[2:] or ["1.30.0"])[0]
    install(root / "python", f"onnxruntime-gpu=={version}")
    provider = root / "python/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    needed = re.findall(r"\[(lib(?:cu|nv)[^]]+)]", subprocess.check_output(["readelf", "-d", provider], text=True))
    cuda = 13 if "libcudart.so.13" in needed else 12
    install(root / "headers", *HEADERS[cuda])

    # Libraries that are opened by path or on demand come beside those that the provider links.
    extra = ["libcudnn.so.9", "libcudnn_graph.so.9", f"libnvrtc.so.{cuda}", f"libnvrtc-builtins.so.{cuda}.0"]
    wanted: dict[str, set[str]] = {library: set() for library in needed + extra}
    for line in subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True).splitlines():
        name, _, library = line.split()[-1].partition("@")
        if library in wanted or re.match("cu[A-Z]", name):
            wanted.setdefault(library if library in wanted else "libcuda.so.1", set()).add(name)
    # The provider also looks functions up by name: cuDNN's, and the driver's for attention on a card before Ampere.
    for library, prefix in [("libcudnn.so.9", b"cudnn"), ("libcuda.so.1", b"cu")]:
        found = re.findall(rb"\0(" + prefix + rb"[A-Z]\w+)(?=\0)", provider.read_bytes())
        wanted.setdefault(library, set()).update(name.decode() for name in found)

    lib = root / "lib"
    lib.mkdir(exist_ok=True)
    runtime = wanted.pop(f"libcudart.so.{cuda}") | {"cudaSetDeviceFlags"}
    written = set(re.findall(r"[ *](_*cuda\w+)\(", (HERE / "cudart.c").read_text())) | {"cudaGetDeviceProperties_v2"}
    includes = [f"-I{folder}" for folder in (root / "headers").rglob("include")]
    link(lib / f"libcudart.so.{cuda}", runtime - written, HERE / "cudart.c", *includes)
    link(lib / "libnvidia-ml.so.1", set(), HERE / "nvml.c")
    for library, names in wanted.items():
        link(lib / library, names, "-Wl,--no-as-needed,-rpath,$ORIGIN", lib / f"libcudart.so.{cuda}")


if __name__ == "__main__":
    main()
