import pytest

from domain_adapt import InputError
from domain_adapt.config.io import load_config
from domain_adapt.data.catalog import load_labelled, load_unlabelled
from domain_adapt.data.standard import PAIRS
from domain_adapt.methods import CONFIGS
from domain_adapt.workflows.adapt import train
from helpers import TINY
from trees import save_standard_sets


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return save_standard_sets(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(autouse=True)
def _use_root(root, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root))


@pytest.mark.parametrize("name", PAIRS)
def test_every_pair_trains_and_scores(name, tmp_path):
    opts = [*TINY, "DATASETS.PAIR", name, "SOLVER.MAX_ITER", 1, "OUTPUT_DIR", tmp_path]
    assert "car" in train(load_config("methods/i3net.yaml", opts))["after"]["per_class"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", sorted((CONFIGS / "benchmarks").iterdir()), ids=lambda file: file.stem
)
def test_every_benchmark_config_trains_and_scores(file, tmp_path):
    opts = ["MODEL.TIMM.PRETRAINED", False, "MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "GN"]
    opts += ["MODEL.DUNIT.WIDTH", 2, "SOLVER.IMS_PER_BATCH", 1, "SOLVER.BASE_LR", 1e-6]
    results = train(load_config(file, [*opts, "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", tmp_path]))
    assert "car" in results["after"]["per_class"]


def test_the_sets_keep_their_own_images_and_classes():
    assert load_labelled("kitti_train_four").class_counts() == {"bicycle": 1, "car": 1}
    assert load_labelled("sim10k_train_car").class_counts() == {"car": 1}
    assert [len(load_unlabelled(name)) for name in ("foggy_val", "foggy_all_val")] == [1, 3]
    target, test = load_unlabelled("init_night_train"), load_labelled("init_night_test")
    assert len({*target.paths, *test.paths}) == len(target) + len(test) == 12


def test_a_missing_set_says_where_it_goes(monkeypatch, tmp_path):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match=r"clipart/ImageSets/Main/test\.txt is missing"):
        load_labelled("clipart_test")
