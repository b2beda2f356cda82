import multiprocessing

import pytest
from detectron2.config import get_cfg

import domain_adapt
from domain_adapt.config.io import load_config
from domain_adapt.data.loading import load
from helpers import write


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_run_and_stop_under_every_start_method(method):
    cfg = load_config("Base-RetinaNet-R18.yaml", ["DATALOADER.NUM_WORKERS", 1])
    usual = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(method, force=True)
    try:
        loader = load(cfg, [5, 6, 7], range(3))
        assert list(loader) == [5, 6, 7]
        assert not any(worker.is_alive() for worker in loader._workers)
    finally:
        multiprocessing.set_start_method(usual, force=True)


def test_a_saved_config_has_a_worker_count_that_stock_loaders_take(finished_run):
    cfg = get_cfg()
    domain_adapt.add_domain_adapt_config(cfg)
    cfg.merge_from_file(str(finished_run / "config.yaml"))
    assert cfg.DATALOADER.NUM_WORKERS >= 0
    assert load_config(finished_run / "config.yaml").DATALOADER.AUTO_WORKERS


@pytest.mark.parametrize(("count", "automatic"), [(-1, True), (0, False), (3, False)])
def test_minus_one_worker_still_means_automatic(count, automatic, tmp_path):
    cfg = load_config(write(tmp_path / "a.yaml", f"DATALOADER: {{NUM_WORKERS: {count}}}"))
    assert (cfg.DATALOADER.AUTO_WORKERS, cfg.DATALOADER.NUM_WORKERS >= 0) == (automatic, True)
