"""The step of the build that puts the four top-level files into the wheel."""

from pathlib import Path

from setuptools.command.build_py import build_py

FILES = "utils.py", "model.py", "train.py", "sample.py"


class BuildWithTopLevelFiles(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:  # In a checkout, the files themselves run.
            folder = Path(self.build_lib, "charrnn", "standard")
            folder.mkdir(parents=True, exist_ok=True)
            for name in FILES:
                (folder / name).write_bytes(Path(name).read_bytes())

    def get_source_files(self) -> list[str]:
        """These go into a source distribution."""
        return [*super().get_source_files(), *FILES, "scripts/wheel_step.py"]
