import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from domain_adapt import InputError, register_domain_pair
from domain_adapt.data.catalog import find_domain_pair, load_labelled, load_unlabelled
from domain_adapt.data.class_map import apply_class_map
from domain_adapt.data.image_set import ANY_CLASS, concatenate
from helpers import coco_content, named_boxes, save_image, voc_xml, write


def voc_set(folder, *names):
    save_image(folder / "a.jpg")
    write(folder / "a.xml", voc_xml([(name, 5, 7, 14, 18) for name in names]))
    return load_labelled(folder)


def test_a_path_registers_itself_and_is_never_stale(tmp_path):
    voc_set(tmp_path, "dog")
    (record,) = DatasetCatalog.get(str(tmp_path))
    assert (record["file_name"], record["width"]) == (str(tmp_path / "a.jpg"), 40)
    assert record["annotations"][0]["bbox"] == [4, 6, 14, 18]
    assert voc_set(tmp_path, "cat").class_names == ("cat",)
    assert MetadataCatalog.get(str(tmp_path)).thing_classes == ["cat"]


def test_a_set_that_detectron2_registered(tmp_path):
    save_image(tmp_path / "a.jpg")
    register_coco_instances(
        "pets", {}, str(write(tmp_path / "a.json", coco_content())), str(tmp_path)
    )
    images = load_labelled("pets")
    assert named_boxes(images) == [("dog", 4, 6, 14, 18)]
    assert images.category_names == {"1": "cat", "2": "dog"}
    with pytest.raises(InputError, match="Did you mean pets"):
        load_labelled("pet")


def test_a_target_holds_no_labels(pair, tmp_path):
    for data in pair / "test", pair / "test/annotations.json":
        images = load_unlabelled(data)
        assert (len(images), len(images.boxes), images.class_names) == (6, 0, ())
    for name in "b/x.JPG", "a.png", ".hidden/c.jpg", "._a.png":
        save_image(tmp_path / name)
    write(tmp_path / "a.xml", "<broken")
    assert load_unlabelled(tmp_path).names.tolist() == [b"a.png", b"b/x.JPG"]


def test_domain_pairs(pair):
    register_domain_pair("day_to_night", source="day", target=["night", "dusk"])
    assert find_domain_pair("day_to_night") == (("day",), ("night", "dusk"), ())
    assert find_domain_pair(str(pair)).test == (str(pair / "test"),)
    with pytest.raises(InputError, match="Did you mean day_to_night"):
        find_domain_pair("day_to_nite")


def test_sets_are_joined_by_class_name(tmp_path):
    joined = concatenate([voc_set(tmp_path / "1", "dog"), voc_set(tmp_path / "2", "ant", "Dog")])
    assert joined.class_counts() == {"dog": 2, "ant": 1}
    assert [len(record["annotations"]) for record in joined] == [1, 2]


def test_class_map(tmp_path):
    images = voc_set(tmp_path / "set", "Van", "car", "no", "tram", "007", "bus")
    file = write(tmp_path / "map.yaml", "van: car\nno: drop\ntram: ignore\n007: spy\nship: boat")
    (mapped,) = apply_class_map(str(file), [images])
    assert mapped.class_counts() == {"spy": 1, "car": 2, "bus": 1}
    assert mapped.boxes["label"][mapped.boxes["ignore"]].tolist() == [ANY_CLASS]
    with pytest.raises(InputError, match="Did you mean tram"):
        apply_class_map(str(write(file, "trams: drop")), [images])


def test_a_source_of_crowds_alone_is_told_so(tmp_path):
    save_image(tmp_path / "a.jpg")
    content = coco_content()
    content["annotations"][0]["iscrowd"] = 1
    with pytest.raises(InputError, match=r"all 1 boxes are ignore regions.*iscrowd"):
        load_labelled(write(tmp_path / "a.json", content)).require_boxes()
