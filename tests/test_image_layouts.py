"""Sheets for public image sets, from empty files in their publishers' layouts."""

import shlex

import pytest

from fewlabel.core.errors import UserError
from fewlabel.readers.discover import discover
from fewlabel.workflows.sheet import sheet

LABELS = "slide,rid,y\n"


def lay_out(root, *names, **texts):
    for name, text in (dict.fromkeys(names, "") | texts).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def made(tmp_path, capsys):
    """The sheet's lines and what was said, after checking that the printed command would read just its files."""

    def make(layout, folder="", task=None):
        table = sheet(layout, tmp_path / folder, task=task)
        said = capsys.readouterr().err
        words = shlex.split(said.splitlines()[-1])
        include, exclude = (
            [words[at + 1] for at, word in enumerate(words) if word == option] for option in ("--include", "--exclude")
        )
        assert sorted(discover(tmp_path / words[2], include, exclude).sources) == sorted(table["file"])
        assert ("--one-file-per-patient" in words) == ("patient" not in table)
        return table.to_csv(index=False).splitlines(), said

    return make


def test_bach_has_photographs_and_annotated_slides(tmp_path, made):
    photos = ["Photos/InSitu/is001.tif", "Photos/Normal/n001.tif", "Photos/Normal/Thumbs.db"]
    slides = ["WSI/A01.svs", "WSI/A01.xml", "WSI/A02.svs", "WSI/01.svs", "WSI/gt_thumbnails/A01.png"]
    lay_out(tmp_path / "ICIAR2018_BACH_Challenge", *photos, *slides)
    lines, said = made("bach")
    assert lines == ["file,label,mpp", "Photos/Normal/n001.tif,Normal,0.42", "Photos/InSitu/is001.tif,InSitu,0.42"]
    assert "names no patients" in said
    assert "Patients: not stated" in said
    lines, said = made("bach", task="region")
    assert lines == ["file,mask,mpp", "WSI/A01.svs,WSI/A01.xml,0.467", "WSI/A02.svs,,0.467"]
    assert "WSI/A02.xml is missing" in said


def test_breakhis_joins_a_patients_slides_and_does_not_choose_between_two_subtypes(tmp_path, made):
    lay_out(
        tmp_path / "BreaKHis_v1/histology_slides/breast",
        "benign/SOB/adenosis/SOB_B_A_14-22549AB/40X/SOB_B_A-14-22549AB-40-001.png",
        "benign/SOB/fibroadenoma/SOB_B_F_14-22549G/400X/SOB_B_F-14-22549G-400-012.png",
        "malignant/SOB/ductal_carcinoma/SOB_M_DC_14-13412/100X/SOB_M_DC-14-13412-100-001.png",
        "malignant/SOB/lobular_carcinoma/SOB_M_LC_14-13412/100X/SOB_M_LC-14-13412-100-001.png",
    )
    facts = [line.partition(",")[2] for line in made("breakhis")[0]]
    malignant = ["14-13412,malignant,100X"] * 2
    assert facts == ["patient,label,magnification", "14-22549,benign,40X", "14-22549,benign,400X", *malignant]
    lines, said = made("breakhis", task="subtype")
    assert [line.split(",")[2] for line in lines[1:]] == ["adenosis", "fibroadenoma", "", ""]
    assert "unlabelled: slide 14-13412" in said


def test_nct_crc_tests_on_the_other_cohort_and_lists_one_copy_of_the_training_set(tmp_path, made):
    lay_out(tmp_path, "NCT-CRC-HE-100K-NONORM/ADI/ADI-AAAA.tif")
    lines, said = made("nct-crc")
    assert lines == ["file,label,mpp", "NCT-CRC-HE-100K-NONORM/ADI/ADI-AAAA.tif,ADI,0.5"]
    assert "may be too high" in said
    lay_out(tmp_path, "NCT-CRC-HE-100K/TUM/TUM-AAAB.tif", "CRC-VAL-HE-7K/CRC-VAL-HE-7K/MUC/MUC-TCGA-AAAC.tif")
    assert made("nct-crc")[0][1:] == [
        "NCT-CRC-HE-100K/TUM/TUM-AAAB.tif,TUM,train,0.5",
        "CRC-VAL-HE-7K/CRC-VAL-HE-7K/MUC/MUC-TCGA-AAAC.tif,MUC,test,0.5",
    ]


@pytest.mark.parametrize(("folder", "home"), [("", "breastpathq/datasets/"), ("breastpathq/datasets", "")])
def test_breastpathq_finds_its_validation_labels_in_the_other_download(tmp_path, made, folder, home):
    files = ["train/99861_1.tif", "validation/99854_2.tif", "cells/1_Region 1_crop.tif"]
    lay_out(tmp_path / "breastpathq/datasets", *files, **{"train_labels.csv": LABELS + "99861,1,0.4\n99861,2,0\n"})
    lines, said = made("breastpathq", folder)
    assert lines == ["file,patient,label", f"{home}train/99861_1.tif,99861,0.4"]
    assert "val_labels.csv" in said
    lay_out(tmp_path / "breastpathq-test", "test_patches/1_1.tif", **{"val_labels.csv": LABELS + "99854,2,1\n"})
    assert made("breastpathq", folder)[0][1:] == [
        f"{home}train/99861_1.tif,99861,0.4,train",
        f"{home}validation/99854_2.tif,99854,1,test",
    ]


def test_breastpathq_refuses_labels_that_are_not_the_publishers(tmp_path):
    lay_out(tmp_path, "train/1_1.tif", **{"train_labels.csv": LABELS + "1,1,40\n"})
    with pytest.raises(UserError, match="cellularity from 0 to 1"):
        sheet("breastpathq", tmp_path)


@pytest.mark.parametrize(
    ("layout", "stray"), [("bach", "Photos/InSitu/a"), ("breakhis", "benign/SOB/a"), ("nct-crc", "CRC-VAL-HE-7K/a")]
)
def test_folders_without_their_images_are_refused(tmp_path, layout, stray):
    lay_out(tmp_path, stray)
    with pytest.raises(UserError, match="none of the files"):
        sheet(layout, tmp_path)
