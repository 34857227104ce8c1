"""An image that stands in for WAA's, around a small Linux guest, and a podman of the tests' own to run it."""

import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest
from own_network import own_network

HERE = Path(__file__).parent
KERNEL = Path(os.environ.get("WAA_RL_TEST_KERNEL", HERE.parents[1] / ".venv-kernel"))
IMAGE = "localhost/small-guest"
PROGRAMS = "podman", "runc", "slirp4netns", "qemu-system-x86_64", "busybox", "cpio", "ip"
MODULES = (
    *("virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("scsi_common", "scsi_mod", "virtio_scsi", "sd_mod", "failover", "net_failover", "virtio_net"),
)
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for pass in 1 2; do for module in {" ".join(MODULES)}; do insmod /modules/$module.ko 2>/dev/null; done; done
while [ ! -e /dev/sda ]; do sleep 0.2; done
ip link set eth0 up
ip address add 10.0.3.15/24 dev eth0
ip route add default via 10.0.3.2
ip link set lo up
PATH=/bin:/usr/bin exec python /guest_server.py 0.0.0.0
"""


def put(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def initrd(root):
    """It holds busybox, the kernel's drivers and Debian's Python."""
    python = Path("/usr/bin/python3").resolve()
    put(shutil.which("busybox"), root / "bin/busybox")
    put(python, root / "usr/bin/python")
    put(HERE / "guest_server.py", root / "guest_server.py")
    unused = shutil.ignore_patterns("test", "config-*", "lib2to3", "pydoc_data", "ensurepip", "tkinter", "distutils")
    shutil.copytree(f"/usr/lib/{python.name}", root / f"usr/lib/{python.name}", ignore=unused)
    linked = subprocess.check_output(["ldd", python, *root.rglob("_ctypes.*.so")], text=True)
    for library in set(re.findall(r"(/\S+) \(0x", linked)):
        put(library, root / library[1:])
    for module in (path for path in KERNEL.rglob("*.ko") if path.stem in MODULES):
        put(module, root / "modules" / module.name)
    for folder in ("dev", "proc", "tmp"):
        (root / folder).mkdir()
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    return subprocess.check_output("find . | cpio --quiet -o -H newc", shell=True, cwd=root)


def image_files(root, scratch):
    """Its programs come from this machine's /usr, which podman mounts into every container."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(f"usr/{name}")
    put(HERE / "start_vm.sh", root / "start_vm.sh")
    put(next(KERNEL.glob("boot/vmlinuz-*")), root / "guest/kernel")
    (root / "guest/initrd").write_bytes(initrd(scratch))
    (root / "guest/python").symlink_to("/usr/bin/python3")
    shutil.copytree(HERE / "client", root / "client")
    (root / "client/evaluation_examples_windows/examples").mkdir(parents=True)
    (root / "tmp").mkdir()
    for package in ("requests", "urllib3", "idna", "certifi", "charset_normalizer"):
        shutil.copytree(Path(sysconfig.get_path("purelib"), package), root / "client" / package)


def prepared_disk(checkout):
    storage = checkout / "src/win-arena-container/vm/storage"
    put("/usr/share/OVMF/OVMF_CODE_4M.fd", storage / "windows.rom")
    put("/usr/share/OVMF/OVMF_VARS_4M.fd", storage / "windows.vars")
    (storage / "data.img").write_bytes(bytes(2**23))
    (storage / "windows.boot").touch()
    return storage


@contextmanager
def podman(folder):
    """Yields the variables under which podman has the image, and keeps all its files in `folder`."""
    if not (all(map(shutil.which, PROGRAMS)) and KERNEL.exists() and os.geteuid() == 0):
        pytest.skip(f"needs root, {', '.join(PROGRAMS)}, OVMF and `make guest-kernel`")
    settings = {
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver="vfs"\ngraphroot="{folder}/graph"\nrunroot="{folder}/run"',
        "CONTAINERS_CONF": '[containers]\nvolumes=["/usr:/usr:ro"]\nnetns="slirp4netns"\n'
        f'default_ulimits=[]\nlog_driver="k8s-file"\n[engine]\ncgroup_manager="cgroupfs"\nevents_logger="file"\n'
        f'tmp_dir="{folder}/tmp"\nlock_type="file"\nruntime="runc"',
    }
    for name, text in settings.items():
        (folder / name).write_text(text)
    variables = {name: str(folder / name) for name in settings}
    image_files(folder / "image", folder / "initrd")
    shutil.make_archive(folder / "image", "tar", folder / "image")
    with own_network(), pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        path = "ENV PATH=/guest:/usr/bin:/usr/sbin"
        subprocess.run(["podman", "import", "--quiet", "--change", path, folder / "image.tar", IMAGE], check=True)
        try:
            yield variables
        finally:
            subprocess.run(["podman", "rm", "--all", "--force", "--volumes"], check=True)
