from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="recbole-mindsim",
    version="0.1.0",
    description="A simulator of news readers learned from click logs (MINDSim), inside RecBole",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["recbole_mindsim*"]),
        "recbole_mindsim.properties",
        "recbole_mindsim.dataset",
    ],
    package_dir={"recbole_mindsim.properties": "properties", "recbole_mindsim.dataset": "dataset"},
    package_data={
        "recbole_mindsim": ["py.typed"],
        "recbole_mindsim.properties": ["*.yaml", "*/*.yaml"],
        "recbole_mindsim.dataset": ["*/*"],
    },
    install_requires=[
        "recbole==1.2.0",  # 1.2.1 has the same trainer, but pins ray<=2.6.3
        "kmeans-pytorch>=0.3",  # RecBole imports these two without declaring them
        "psutil>=5.9.4",
        "ray[tune]>=2.61,<2.62",  # a local start was traced to stay on loopback here, and needs two private names
        "threadpoolctl>=3.1",
        "joblib>=1.2",
        "cloudpickle>=3",
        "pandas>=2.2.2,<3",  # pandas 3 breaks RecBole's Dataset
        "numpy>=2",
        "numba>=0.68,<0.69",  # core/jit.py overrides private parts of it
        "scipy>=1.13",
        "scikit-learn>=1.5",
        "gymnasium>=1.1",
        "torch>=2.6",
        "transformers>=5",
        "huggingface-hub>=1.3",
        "safetensors>=0.5",
        "pyarrow>=23",
        "openpyxl>=3.1",
        "defusedxml>=0.7.1",  # which openpyxl then parses with
        "pydantic>=2.13",
        "pyyaml>=6",
        "platformdirs>=4",
        "filelock>=3.16",
        "matplotlib>=3.9",
        "pillow>=10.1",
        "jinja2>=3.1",
        "tabulate>=0.9",
        "tqdm>=4.66",
    ],
    extras_require={
        "rl": ["stable-baselines3>=2.6"],
        "offline": ["minari>=0.5.3,<0.6"],
        "docs": ["sphinx>=9", "myst-parser>=5", "furo>=2025.12"],
        "optuna": ["optuna>=5.1,<6"],
        "sardine": ["sardine-rec>=1.0.8"],  # for benchmarks/sardine_truth.py alone
        "test": [
            "optuna>=5.1,<6",
            "minari>=0.5.3,<0.6",
            "geomloss>=0.3.1",  # the reference for our Sinkhorn divergence
            "h5py>=3.16",  # the tools' bounds are the versions of constraints.txt
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "hypothesis>=6.177",
            "ruff>=0.17",
            "mypy>=2.5",
            "import-linter>=2.18",
            "stable-baselines3>=2.6",
            "types-PyYAML>=6",
        ],
    },
    entry_points={"console_scripts": ["recbole-mindsim = recbole_mindsim.cli:main"]},
)
