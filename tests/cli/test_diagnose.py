"""Who `diagnose` blames, on modelled jobs whose fault is known."""

import random

import pytest
from job_records import GRADIENTS, LAYER, LOSS, NORM, RECEIVE, SEND, Call, Job, training, watchdog

FORMS = {
    "nccl": ("pickle", {}),
    "wrapped": ("pickle", {"ring": 24}),
    "json": ("json", {"frames": False}),
    "gloo": ("pickle", {"backend": "gloo"}),
    "log": ("log", {}),
    "split log": ("log", {"split": True}),
}
ACTIVE = {"active": ("pickle", {"active_only": True, "frames": False})}


def diagnose(cli, job, form, *arguments, without=()):
    kind, options = (FORMS | ACTIVE)[form]
    folder = cli.folder / f"run{len(list(cli.folder.iterdir()))}"
    job.write(folder, kind, without, **options)
    return result_of(cli, folder, *arguments)


def result_of(cli, *arguments):
    status, document = cli.json("diagnose", *arguments)
    (result,) = document["results"]
    assert status == {"clean": 0, "findings": 1, "inconclusive": 3}[result["verdict"]]
    return result


def blame(result):
    (finding,) = result["findings"]
    return finding["kind"], finding["culprits"]


def culprits(result):
    return {rank for finding in result["findings"] for rank in finding["culprits"]}


def shuffled(seed, size=8):
    return random.Random(seed).sample(range(size), size)


def ahead_for(form):
    return 0 if form == "gloo" else 3


def skipping(rank, line=GRADIENTS, turn=4, **shape):
    job = training(**shape)
    del job.programs[rank][job.index(rank, line, turn)]
    return job


@pytest.mark.parametrize("form", FORMS | ACTIVE)
def test_a_healthy_job_is_clean_and_a_missing_file_is_no_guilt(cli, form):
    job = training(transfers=True).run()
    assert diagnose(cli, job, form)["verdict"] == "clean"
    result = diagnose(cli, job, form, without=[3])
    assert (result["verdict"], result["findings"]) == ("inconclusive", [])
    assert "no record of rank 3" in result["notes"][0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rank", [0, 5])
def test_a_skip_is_told_from_earlier_steps(cli, form, rank):
    job = skipping(rank, order=shuffled(rank)).run(ahead_for(form))
    assert blame(diagnose(cli, job, form)) == ("deadlock", [rank])


@pytest.mark.parametrize("form", FORMS)
def test_reordered_calls(cli, form):
    job = training()
    program, index = job.programs[6], job.index(6, NORM, 4)
    program[index : index + 2] = program[index + 1], program[index]
    assert blame(diagnose(cli, job.run(ahead_for(form)), form))[1] == [6]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", [{"count": 60}, {"dtype": "Half"}, {"op": "all_gather"}])
def test_a_mismatch_between_two_is_decided_by_pattern(cli, form, change):
    job = training()
    job.change(2, GRADIENTS, 4, **change)
    assert blame(diagnose(cli, job.run(ahead_for(form)), form)) == ("mismatch", [2])


@pytest.mark.parametrize("form", FORMS | ACTIVE)
def test_a_first_step_leaves_two_suspects_but_a_majority_decides(cli, form):
    job = training(dp=2, tp=1, pp=1)
    job.change(1, GRADIENTS, 0, count=60)
    (finding,) = diagnose(cli, job.run(), form)["findings"]
    assert (finding["culprits"], finding["suspects"]) == ([], [0, 1])
    job = training(dp=4, tp=1, pp=1)
    job.change(1, GRADIENTS, 0, count=60)
    assert blame(diagnose(cli, job.run(), form)) == ("mismatch", [1])


@pytest.mark.parametrize("form", [*FORMS, *ACTIVE])
@pytest.mark.parametrize("line", [LAYER, GRADIENTS, LOSS])
def test_a_host_that_stops(cli, form, line):
    job = training(transfers=form != "gloo", order=shuffled(line))
    job.run(ahead_for(form), stops={4: job.index(4, line, 4)})
    assert blame(diagnose(cli, job, form)) == ("rank_failed", [4])


def test_a_rank_that_may_be_in_a_gloo_receive_is_only_a_suspect(cli):
    job = training(transfers=True)
    job.run(stops={1: job.index(1, SEND, 3)})
    (finding,) = diagnose(cli, job, "gloo")["findings"]
    assert (finding["culprits"], finding["suspects"]) == ([], [1, 5])


@pytest.mark.parametrize("form", ["nccl", "wrapped", "active"])
def test_a_device_that_stalls_with_every_call_queued(cli, form):
    job = training(order=shuffled(1))
    job.run(ahead=2, stops={3: job.index(3, LOSS, 4)})
    job.done[3] -= 3
    job.queued[3] += 3
    result = diagnose(cli, job, form)
    assert blame(result) == ("rank_failed", [3])
    assert "stalled with calls queued" in result["findings"][0]["message"]


@pytest.mark.parametrize("form", ["nccl", "log", "gloo"])
def test_a_dead_rank_without_a_record_is_a_suspect(cli, form):
    job = training(dp=4, tp=1, pp=1)
    job.run(stops={2: 6})
    result = diagnose(cli, job, form, without=[2])
    assert not culprits(result)
    assert [finding["suspects"] for finding in result["findings"]] == [[2]] * (form != "log")


def test_the_one_that_waits_may_have_made_a_call_too_many(cli):
    job = training(dp=4, tp=1, pp=1)
    job.programs[0].append(Call("all_gather", "world", 5, 99))
    assert blame(diagnose(cli, job.run(), "nccl")) == ("deadlock", [0])


@pytest.mark.parametrize("form", ["nccl", "log"])
def test_two_sends_that_face_each_other(cli, form):
    programs = [[Call("send", "world", 4, SEND, peer=1 - rank)] for rank in (0, 1)]
    (finding,) = diagnose(cli, Job({"world": [0, 1]}, programs).run(), form)["findings"]
    assert (finding["kind"], finding["culprits"], finding["suspects"]) == ("deadlock", [], [0, 1])


@pytest.mark.parametrize("form", [*FORMS, *ACTIVE])
def test_random_faults_and_lost_files_never_blame_the_innocent(cli, form):
    named = 0
    for seed in range(40):
        draw = random.Random(seed)
        job = training(transfers=draw.random() < 0.5, order=shuffled(seed))
        rank = draw.randrange(8)
        program = job.programs[rank]
        index, stops = draw.randrange(len(program)), {}
        match draw.choice(["skip", "repeat", "resize", "stop"]):
            case "skip":
                del program[index]
            case "repeat":
                program.insert(index, program[index])
            case "resize":
                job.change(rank, program[index].line, index // (len(program) // 6), count=7)
            case "stop":
                stops = {rank: index}
        job.run(draw.choice([0, ahead_for(form)]), stops)
        lost = draw.sample(range(8), draw.choice([0, 0, 1, 2]))
        blamed = culprits(diagnose(cli, job, form, without=lost))
        assert blamed <= {rank}, f"seed {seed}"
        named += bool(blamed)
    assert named >= 5


def test_source_lines_are_shown(cli):
    skipping(5).run().write(cli.folder / "dumps", "pickle")
    text = cli("diagnose", "dumps").stdout
    assert f"DEADLOCK  train.py:{GRADIENTS}" in text
    assert f"rounds have all_reduce(64 x fp32) on group dp [5,7], at train.py:{GRADIENTS}" in text


def test_the_watchdog_alone(cli):
    lines = [watchdog(rank, 9, 7, "ALLREDUCE") for rank in (0, 1, 3)]
    cli.write("job.out", "".join(lines))
    (finding,) = result_of(cli, "job.out")["findings"]
    assert (finding["culprits"], finding["suspects"]) == ([], [2])
    cli.write("job.out", "".join([*lines, watchdog(2, 7, 7)]))
    assert blame(result_of(cli, "job.out")) == ("rank_failed", [2])
    cli.write("job.out", "".join([*lines, watchdog(2, 8, 7, "BROADCAST")]))
    result = result_of(cli, "job.out")
    assert blame(result) == ("mismatch", [2])
    assert any("NCCL_DEBUG_SUBSYS=INIT,COLL" in note for note in result["notes"])


def mismatched():
    job = training()
    job.change(2, GRADIENTS, 4, count=1 << 30)
    return job.run(3)


def stopped():
    job = training(transfers=True)
    return job.run(3, stops={5: job.index(5, RECEIVE, 2)})


@pytest.mark.parametrize("form", ["nccl", "wrapped", "log"])
@pytest.mark.parametrize("make", [lambda: skipping(5).run(3), mismatched, stopped])
def test_the_emitted_scenario_has_the_same_finding(cli, form, make):
    found = blame(diagnose(cli, make(), form, "--emit-scenario", "hang.json"))
    status, document = cli.json("run", "hang.json")
    first = document["results"][0]["findings"][0]
    assert found[1]
    assert (status, first["kind"], first["culprits"]) == (0, *found)
