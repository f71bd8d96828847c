"""The manual's commands, code and links. Its guides run as written, on tiny generated data under the pages' names."""

import ast
import re
import shlex
import shutil
import tomllib
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main
from helpers import QUICK, cli, heartbeats, tones, write_edf, write_record
from images import texture, write_image
from matplotlib.figure import Figure

import fewlabel as fl
from fewlabel.cli.main import app
from fewlabel.measure import overlap
from fewlabel.workflows import adaptation_job, demo, job, pretraining_job
from fewlabel.workflows.request import settings_from
from fewlabel.workflows.simulate_tissue import simulate_slides

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS = typer.main.get_command(app).commands

SIGNALS = QUICK.replaced(
    trees=4, rocket_features=84, pretrain_steps=2, held_out_folds=1, scratch_steps=2, finetune_steps=2, adapt_steps=4
)
IMAGES = fl.Settings(
    **SIGNALS.model_dump(include={"folds", "pretrain_steps", "pretrain_batch_size", "held_out_folds"}),
    encoder="test_resnet",
    weights="random",
    size=32,
    view_size=32,
    probe_size=32,
    probe_turns={"random": 1},
    fine_tune=False,
    attention_steps=2,
)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for kind, code in FENCE.findall(text_of(page)) if kind == language]


def commands(script):
    """The arguments of each call of fewlabel in a shell script, also under torchrun."""
    calls = re.findall(r"(?:^|-m )fewlabel (.*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(it, comments=True) for it in calls]


def spans(page):
    """The code within the prose."""
    return [" ".join(it.split()) for it in re.findall(r"`([^`]+)`", FENCE.sub("", text_of(page)))]


def options_of(*commands):
    return {name for command in commands for it in command.params for name in it.opts + it.secondary_opts} | {"--help"}


def write_ecgs(folder, names):
    for seed, name in enumerate(names):
        beats = heartbeats(np.arange(0.3, 4, 0.9 - 0.4 * (seed % 2)), samples=400, seed=[seed, *folder.name.encode()])
        write_record(folder / name, beats.T.round(3))


def write_sheet(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)


def own_ecgs():
    for folder, sheet, people, count in (("ecgs", "labels.csv", "P", 60), ("their-ecgs", "theirs.csv", "Q", 8)):
        write_ecgs(Path(folder), files := [f"ward1/{number:05d}" for number in range(count)])
        labels = [["none", "AF;LBBB"][number % 2] if number < 20 else "" for number in range(count)]
        write_sheet(sheet, file=files, patient=[f"{people}{number}" for number in range(count)], label=labels)
    write_ecgs(Path("new-ecgs"), ["first", "second"])


def public_ecgs():
    write_ecgs(Path("ptb-xl"), files := [f"records100/00000/{number:05d}_lr" for number in range(20)])
    write_sheet(
        "ptb-xl/ptbxl_database.csv",
        patient_id=range(20),
        scp_codes=["{'SR': 0.0}", "{'STACH': 0.0, '1AVB': 100.0}"] * 10,
        strat_fold=np.repeat([1, 9, 10], [12, 4, 4]),
        filename_lr=files,
        **dict.fromkeys(["filename_hr", "age", "sex", "device", "site"], ""),
    )
    write_ecgs(Path("chapman"), ["WFDBRecords/01/010/JS00001"])


def nights():
    stages, rows = ["W", "N2", "N2", "W"], []
    starts = 30 * np.arange(len(stages))
    scoring = [
        (start, 30, f"Sleep stage {stage.removeprefix('N')}") for start, stage in zip(starts, stages, strict=True)
    ]
    for seed in range(6):
        eeg = 50 * tones([150 if it == "W" else 30 for it in stages], seed, 1, 30 * 16).ravel()
        write_edf(Path("nights" if seed else "new-nights", f"{seed}.edf"), eeg, rate=16)
        write_edf(Path(f"scored-nights/sub-{seed}_night1.edf"), eeg, rate=16, annotations=scoring)
        rows += [(f"{seed}.edf", seed, stage, start, start + 30) for start, stage in zip(starts, stages, strict=True)]
    pd.DataFrame(rows[len(stages) :], columns=["file", "patient", "label", "start", "end"]).to_csv(
        "nights/labels.csv", index=False
    )


def phones():
    channels, activities, rows = ["acc_x", "acc_y", "acc_z"], ["SITTING", "WALKING"], []
    for seed in range(6):
        (folder := Path("phones" if seed else "new-phones")).mkdir(exist_ok=True)
        values = np.hstack(tones([1, 4, 1, 4], seed, 3, 50))
        write_sheet(folder / f"{seed}.csv", time=np.arange(200) / 50, **dict(zip(channels, values, strict=True)))
        rows += [(f"{seed}.csv", seed, activities[start % 2], start, start + 1) for start in range(4) if seed]
    pd.DataFrame(rows, columns=["file", "patient", "label", "start", "end"]).to_csv("phones/labels.csv", index=False)
    kind, person = np.arange(500) % 2, np.arange(500) // 10
    split = np.where(person < 48, "train", "test")
    x, labels = tones(1 + 3 * kind, 9, 3, 32), np.array(activities)[kind]
    np.savez("har.npz", x=x, label=labels, patient=person, split=split, channels=channels, rate=50)


def slides():
    for seed in range(12):
        part, label = "test" if seed < 4 else "train", ["normal", "tumour"][seed % 2]
        write_image(Path("patches", part, label, f"{seed}.jpg"), texture(32, 32, seed, grain=2 + 6 * (seed % 2)))
    simulate_slides(Path("slides"), labelled=4, unlabelled=0, tested=2, pixels=320, mpp=0.6)
    shutil.move("slides/labels.csv", "slides.csv")


# What each page that is run needs in its folder.
MAKERS = {
    "README.md": own_ecgs,
    "docs/ecg.md": public_ecgs,
    "docs/sleep.md": nights,
    "docs/wearables.md": phones,
    "docs/slides.md": slides,
}


@contextmanager
def in_a_few_steps(folder, settings=SIGNALS):
    """Commands run in `folder` as if given `settings`. Their plots are made, but other tests render them."""
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        for module in (job, pretraining_job, adaptation_job):
            patch.setattr(module, "settings_from", lambda _, *others: settings_from(settings, *others))
        patch.setattr(demo, "PATIENTS", {"labelled": 12, "unlabelled": 0, "tested": 8})
        patch.setattr(overlap, "SEEDS", 1)
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        yield


def follow(page, folder):
    """Do what the page says, in order."""
    assert len(commands("".join(blocks(page, "sh")))) >= 3
    with in_a_few_steps(folder, IMAGES if page == "docs/slides.md" else SIGNALS):
        MAKERS.get(page, lambda: None)()
        for language, code in FENCE.findall(text_of(page)):
            if language == "python":
                exec(code, {})
            for arguments in commands(code) if language == "sh" else ():
                assert_succeeds(*arguments)


def assert_succeeds(command, *arguments):
    done = cli(command, *arguments)
    assert done.returncode == 0, (command, arguments, done.stderr)
    if "--out" not in arguments:
        assert command != "inspect" or "fit would do this" in done.stdout, done.stdout
        return
    out = Path(arguments[arguments.index("--out") + 1])
    assert (out / "report.html" if out.is_dir() else out).is_file()
    if command in ("fit", "evaluate"):
        assert fl.Output(out).results["test"], f"{out} has no score"
    if command == "predict":
        assert pd.read_csv(out)["prediction"].notna().all(), out.read_text()


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    follow("README.md", folder := tmp_path_factory.mktemp("readme"))
    return folder


def test_the_readme_runs_as_written_and_its_demo_says_that_the_data_are_simulated(readme):
    run = fl.Run(readme / "demo-run")
    data, results = run.folder / "data", run.results
    assert all("Simulated data" in (run.folder / it / "report.html").read_text() for it in ("", "evaluated", "adapted"))
    assert "Simulated by fewlabel" in next(data.rglob("*.hea")).read_text()
    assert fl.load(data, data / "labels.csv").table["patient"].nunique() == 20
    assert results["second_site"]["adapted"]["adaptation"]["measured"]["gain"]["macro_f1"]["value"] is not None
    with in_a_few_steps(readme):
        assert_succeeds("demo")
    assert fl.Run(run.folder).results == results


@pytest.mark.parametrize("guide", ["ecg", "sleep", "wearables", "slides"])
def test_a_guide_runs_as_written(guide, tmp_path):
    follow(f"docs/{guide}.md", tmp_path)


@pytest.mark.parametrize("page", ["elsewhere", "explore"])
def test_a_page_that_goes_on_from_the_readme_runs_as_written(page, readme):
    follow(f"docs/{page}.md", readme)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_option_exists(page):
    for name, *arguments in commands("".join(blocks(page, "sh") + blocks(page, ""))):
        COMMANDS[name].make_context(name, arguments)
    scripts = "".join(map(text_of, ROOT.glob("benchmarks/*.py")))
    anywhere = options_of(*COMMANDS.values()) | set(re.findall(r'"(--[\w-]+)"', scripts))
    for span in spans(page):
        name, *rest = span.removeprefix("fewlabel ").split()
        if name in COMMANDS or name.startswith("--") or span.startswith("fewlabel "):
            known = anywhere if name.startswith("--") else options_of(COMMANDS[name])
            assert {it for it in (name, *rest) if it.startswith("--")} <= known, span


@pytest.mark.parametrize("page", PAGES)
def test_code_names_what_exists(page):
    for node in (it for code in blocks(page, "python") for it in ast.walk(ast.parse(code))):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "fl":
            assert node.attr in dir(fl)
    for path in (it for it in spans(page) if re.fullmatch(r"\w+/[\w/-]+\.(py|toml)", it) and "NAME" not in it):
        assert (ROOT / path).exists() or (ROOT / "src/fewlabel" / path).exists(), path


def test_every_command_and_setting_is_in_the_reference():
    named = {word for span in spans("docs/commands.md") for word in span.split()[:1]}
    assert {*COMMANDS, *fl.Settings.model_fields, *type(fl.Settings().data).model_fields} <= named
    for example in blocks("docs/commands.md", "toml"):
        fl.Settings.checked(tomllib.loads(example), "The example")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text_of(page))):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (path, anchor)


def test_the_readme_lists_every_page_and_the_source_names_no_other():
    assert set(re.findall(r"docs/[\w-]+\.md", text_of("README.md"))) == set(PAGES[1:])
    sources = [it for folder in ("src", "benchmarks", "examples") for it in ROOT.glob(f"{folder}/**/*")]
    for source in (it for it in sources if it.suffix in (".py", ".html", ".toml", ".j2")):
        assert set(re.findall(r"docs/[\w-]+\.md", text_of(source))) <= set(PAGES), source


def test_the_citation_is_of_this_version():
    assert f"\nversion: {fl.__version__}\n" in text_of("CITATION.cff")
