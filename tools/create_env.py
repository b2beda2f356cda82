"""Installs an environment.yml into a folder with py-rattler. `make env` runs this."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
import yaml

CUDA_BUILDS = ["pytorch * cuda*", "detectron2 * cuda*"]  # or the solver may prefer a newer CPU one
NO_GPU = "Installing the CPU build, which will not use this machine's GPU."


async def solve(channels: list[str], specs: list[str]) -> list[rattler.RepoDataRecord]:
    host = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    if any(package.into_generic().name.normalized == "__cuda" for package in host):
        try:
            return await rattler.solve(channels, specs + CUDA_BUILDS, virtual_packages=host)
        except rattler.exceptions.SolverError:
            print(f"No CUDA build suits this driver. {NO_GPU}", file=sys.stderr)
    elif shutil.which("nvidia-smi"):
        mend = "On a login node, set CONDA_OVERRIDE_CUDA to the version that the GPUs have."
        print(f"No CUDA driver answers. {NO_GPU} {mend}", file=sys.stderr)
    return await rattler.solve(channels, specs, virtual_packages=host)


async def install_conda_packages(channels: list[str], specs: list[str], prefix: Path) -> None:
    packages = await solve(channels, specs)
    await rattler.install(packages, prefix, show_progress=sys.stderr.isatty())


def main(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    entries = environment["dependencies"]
    conda_specs = [entry for entry in entries if isinstance(entry, str)]
    pip_specs = [spec for entry in entries if isinstance(entry, dict) for spec in entry["pip"]]
    python = prefix / "bin" / "python"

    print(f"Installing {environment_file} into {prefix}")
    try:
        asyncio.run(install_conda_packages(environment["channels"], conda_specs, prefix))
    except rattler.exceptions.SolverError as error:
        print(f"conda-forge has no build for this machine:\n{error}", file=sys.stderr)
        if not python.exists() or subprocess.call([python, "-c", "import detectron2"]):
            sys.exit(f"Make {prefix} a virtual environment with Detectron2 and those packages.")
        print(f"Using the Detectron2 that {prefix} already has.", file=sys.stderr)
    # Without --no-deps, pip could replace the environment's torch.
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", "--no-deps", *pip_specs])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute())
