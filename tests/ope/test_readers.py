import base64
import json
import pickle
import sys
import warnings
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import deluca_lite as dl
from deluca_lite.ope import estimate_all, packed, read_log

BATCH = {
    "eps_id": [7, 7, 3],
    "t": [0, 1, 0],
    "obs": [[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]],
    "actions": [0, 1, 1],
    "rewards": [1.0, -2.0, 0.25],
    "dones": [False, True, True],
    "action_prob": [0.5, 0.25, 1.0],
}
CSV = """episode,step,obs_0,obs_1,action,reward,done,action_prob
7,0,0.5,1,0,1,false,0.5
7,1,1.5,2,1,-2,true,0.25
3,0,2.5,3,1,0.25,true,1
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log"

    def read(content, **options):
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(path, **options)

    return read


def pack(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def steps_of(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def without(batch, *names):
    return {name: values for name, values in batch.items() if name not in names}


def uniform(obs):
    return np.full((len(obs), 2), 0.5)


def score(log):
    return estimate_all(log, uniform, q=uniform)


@pytest.mark.parametrize(
    "content",
    [
        [BATCH],
        steps_of(BATCH),
        [steps_of(BATCH)[i] for i in (1, 2, 0)],
        [{"type": "MultiAgentBatch", "policy_batches": {"default_policy": BATCH}}],
        [without(BATCH, "eps_id", "t")],
        [BATCH | {"eps_id": [5, 5, 5], "agent_index": [0, 0, 1]}],
        [without(BATCH, "dones") | {"terminateds": BATCH["dones"], "truncateds": [False] * 3}],
        [without(BATCH, "action_prob") | {"action_logp": np.log(BATCH["action_prob"]).tolist()}],
        [BATCH | {"obs": pack(np.array(BATCH["obs"], ">f4"))}],
        [BATCH | {"obs": pack(np.asfortranarray(BATCH["obs"]), protocol=4)}],
        [step | {"obs": pack(np.array(step["obs"]))} for step in steps_of(BATCH)],
        (json.dumps(BATCH) + "\r\n\r\n").encode("utf-16"),
        CSV,
        CSV.replace("episode", "batch"),
        CSV.replace("done", "ignored"),
        CSV.replace("step", "T")
        .replace("7,0,", "7,21,")
        .replace("7,1,", "7,20,")
        .replace("3,0,", "3,9,"),
        "Line 4 export\n\n" + CSV.upper().replace(",", ";").replace(".", ",").replace("_", " "),
        "obs_1,obs_0,action,reward,terminal,prob\n1,.5,0,1,0,.5\n2,1.5,1,-2,1,.25\n3,2.5,1,.25,1,1",
    ],
    ids=lambda _: "",
)
def test_every_spelling_gives_the_same_log(read, content):
    log = read(content)
    assert (log.obs.tolist(), log.action.tolist()) == (BATCH["obs"], BATCH["actions"])
    assert (log.reward.tolist(), log.terminated.tolist()) == (BATCH["rewards"], BATCH["dones"])
    assert log.lengths.tolist() == [2, 1]
    np.testing.assert_allclose(np.exp(log.log_prob), BATCH["action_prob"])


@given(st.lists(st.integers(1, 700), min_size=1, max_size=4), st.integers(0, 1000))
def test_interleaved_episodes_cut_into_any_lines_lose_no_row(read, lengths, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    columns = {
        "eps_id": labels,
        "obs": labels,
        "actions": labels,
        "rewards": np.arange(len(labels)),
    }
    parts = np.split(np.arange(len(labels)), np.sort(rng.integers(len(labels), size=3)))
    log = read(
        [{name: values[rows].tolist() for name, values in columns.items()} for rows in parts]
    )
    expected = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels)]
    assert log.lengths.tolist() == list(map(len, expected))
    assert log.reward.tolist() == np.concatenate(expected).tolist()


def test_a_historians_own_headings(read):
    text = (
        "Timestamp;FT 2;TT-1;Valve;Yield\n2026-01-01 10:00;1,5;20;1;3\n2026-01-01 10:01;2;21;0;4\n"
    )
    columns = {"obs": ["TT-1", "FT 2"], "action": "Valve", "reward": "Yield"}
    log = read(text, columns=columns)
    assert (log.obs.tolist(), log.finished.tolist()) == ([[20, 1.5], [21, 2]], [False])
    with pytest.raises(ValueError, match="line 3, column 'timestamp': time runs backwards"):
        read(text.replace("10:01", "09:59"), columns=columns)


def test_named_observations_keep_the_files_order_and_say_so(read):
    with pytest.warns(UserWarning, match=r"read as \['obs_b', 'obs_a'\]"):
        log = read("obs_b,obs_a,next_obs_a,next_obs_b,action,action_name,reward\n1,2,3,4,0,shut,1")
    assert (log.obs.tolist(), log.next_obs.tolist()) == ([[1, 2]], [[4, 3]])


def test_time_outs_among_dones(read):
    lines = [{"obs": [0, 1], "actions": [0, 0], "rewards": [1, 1], "dones": [False, True]}] * 3
    assert "time_limit=2" in str(estimate_all(read(lines), uniform)["dm"].warnings)
    log = read(lines, time_limit=2)
    assert (log.terminated.sum(), log.truncated.sum(), log.suspected_time_limit) == (0, 3, None)
    with pytest.raises(ValueError, match="an episode of 2 steps"):
        read(lines, time_limit=1)


def test_an_episode_whose_start_is_lost_is_pointed_out(read):
    with pytest.warns(UserWarning, match="line 1, column 't': 1 episode"):
        read([BATCH | {"eps_id": [1, 1, 2], "t": [5, 6, 0]}, BATCH])


def numbered(steps, labels=True):
    """A CSV of episodes that pay 1 a step, from the step numbers of each."""
    rows = [(e, t, t, 0, 1, int(t == max(each))) for e, each in enumerate(steps) for t in each]
    lines = [("episode", "step", "obs", "action", "reward", "done"), *rows]
    return "\n".join(",".join(map(str, line[not labels :])) for line in lines)


@pytest.mark.parametrize("labels", [True, False])
def test_lost_starts_are_told_from_a_clock_that_runs_on(read, labels):
    with pytest.warns(UserWarning, match=r"line 2, column 'step': 2 episode"):
        log = read(numbered([range(2, 5)] * 2 + [range(5)] * 3, labels))
    assert log.lengths.tolist() == [3, 3, 5, 5, 5]
    assert len(read(numbered([range(t, t + 5) for t in (0, 0, 5, 5, 10, 10)], labels))) == 6


@pytest.mark.parametrize("prefix", ["next_obs_", "new_obs_", "obs_next_"])
@pytest.mark.parametrize("own", ["obs_", ""])
def test_next_observations_follow_the_order_given_for_observations(read, prefix, own):
    text = f"{own}heat,{own}flow,{prefix}heat,{prefix}flow,action,reward\n20,1,21,2,0,0"
    log = read(text, columns={"obs": [f"{own}flow", f"{own}heat"]})
    assert (log.obs.tolist(), log.next_obs.tolist()) == ([[1, 20]], [[2, 21]])
    with pytest.warns(UserWarning, match="next_obs is read as .* in the file's order"):
        read(text.replace(f"{prefix}flow", f"{prefix}f"), columns={"obs": text.split(",")[:2]})


def test_time_outs_are_suspected_beyond_the_horizon(read):
    log = read(numbered([range(500)] * 3))
    dm = estimate_all(log, lambda obs: np.ones((len(obs), 1)))["dm"]
    assert "time_limit=500" in str(dm.warnings)


def test_interleaved_episodes_that_run_backwards_are_pointed_out(read):
    with pytest.warns(UserWarning, match="line 4, .*backwards"):
        read("episode,time,obs,action,reward\na,2,0,0,0\nb,2,0,0,0\na,1,0,0,0")


def second_line(**changes):
    return [BATCH, BATCH | {"eps_id": [8, 8, 9]} | changes]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(BATCH) + "\n" + json.dumps(BATCH)[:20], "line 2, column 21: .*cut off"),
        ([BATCH, [BATCH]], "line 2, column 1: .*one JSON object"),
        ([without(BATCH, "rewards")], "line 1, column 'rewards': it is missing"),
        ([BATCH, without(BATCH, "action_prob")], "line 2, column 'action_prob': it is missing"),
        ([without(BATCH, "dones"), BATCH], "line 2, column 'dones': earlier lines lack"),
        (second_line(actions=[0, 1]), "line 2, column 'actions': it has 2 values"),
        (second_line(action_prob=[0.5, 0, 1]), "line 2, column 'action_prob': got 0.0"),
        (second_line(action_prob=[0.5, 1.2, 1]), "line 2, column 'action_prob': got 1.2"),
        (second_line(rewards=[1, np.nan, 1]), "line 2, column 'rewards': got nan"),
        (second_line(rewards=[1, None, 1]), "line 2, column 'rewards': got None"),
        (second_line(actions=[0, 2, 1]), r"line 2, column 'actions': got 2; .*Discrete\(2\)"),
        (second_line(actions=[0, 0.5, 1]), "line 2, column 'actions': got 0.5"),
        (second_line(obs=[[1], [2], [3]]), r"line 2, column 'obs': .*shape \(2,\)"),
        (second_line(dones=[0, 2, 1]), "line 2, column 'dones': got 2"),
        (second_line(obs=pack(np.ones((3, 2)))[:-8]), "line 2, column 'obs': .*cut off"),
        (second_line(obs=pack(np.array(["a"] * 3))), "line 2, column 'obs': .*no plain array"),
        ([BATCH | {"action_logp": [0, 0, 0]}], "line 1, column 'action_prob': .*exponential"),
        ([without(BATCH, "action_prob") | {"action_logp": [0, 1, 0]}], "'action_logp': got 2.718"),
        (CSV[:-12], "line 4, column 'reward': the cell is empty"),
        (CSV.replace("reward", "gain"), "line 1, column 'reward': it is missing"),
        (CSV.replace("true,0.25", "true,0"), "line 3, column 'action_prob': got 0.0"),
        (CSV.replace("true,0.25", "true,25"), "line 3, column 'action_prob': got 25.0"),
        (CSV.replace("-2", "NaN"), "line 3, column 'reward': got nan"),
        (CSV.replace("1.5,2", "1.5,inf"), "line 3, column 'obs_1': got inf"),
        (CSV.replace("1.5,2", "1.5,Bad Input"), "line 3, column 'obs_1': got 'Bad Input'"),
        (CSV.replace("3,1,0.25", "3,-1,0.25"), "line 4, column 'action': got -1"),
        (CSV.replace("7,1,", "7,0,"), "line 3, column 'step': .*repeated"),
        (CSV + "4,0,0,0,0,0,0,1\n4,2,0,0,0,0,1,1\n", "line 6, column 'step': 2 follows 0"),
        (numbered([[0, 1, 1], [0, 1]]), "line 4, column 'step': 1 follows 1"),
        (CSV.split("\n")[0], "no steps"),
        ("", "is empty"),
    ],
    ids=lambda _: "",
)
def test_bad_input_is_named_by_line_and_column(read, content, message):
    with pytest.raises(ValueError, match=message):
        score(read(content))


def test_a_density_may_pass_1_but_a_probability_may_not(read):
    log = read([BATCH | {"actions": [0.0, 1.0, 1.0], "action_prob": [0.5, 3.0, 1.0]}])
    with pytest.raises(ValueError, match=r"line 1, column 'action_prob': got 3\.0"):
        score(log)


def test_pickled_code_is_never_run(read, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(ValueError, match=r"line 1, column 'obs': .*never run"):
        read([BATCH | {"obs": pack(Touch())}])
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(("limit", "line"), [("MOST_BYTES_A_COLUMN", 1), ("MOST_BYTES_A_FILE", 2)])
def test_the_unpacked_size_is_capped(read, monkeypatch, limit, line):
    monkeypatch.setattr(packed, limit, 2**21 * line)
    lines = [BATCH | {"obs": pack(np.zeros((3, 2**17)))}] * 2
    with pytest.raises(ValueError, match=f"line {line}, column 'obs': .*unpack to more than"):
        read(lines)


def test_missing_extras_are_named(read, monkeypatch, tmp_path):
    lines = [BATCH | {"obs": pack(np.ones(3))}]
    for module in ("lz4.frame", "minari"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"deluca_lite\[lz4\]"):
        read(lines)
    (tmp_path / "metadata.json").touch()
    with pytest.raises(ImportError, match=r"deluca_lite\[minari\]"):
        read_log(tmp_path)


def damaged(data):
    """`data` with a few stretches replaced."""
    words = [b"", b"\n", b",", b"[", b"null", b"NaN", b"1e999", b"-", b'"', b"9" * 30, b"0"]
    edit = st.tuples(
        st.integers(0, len(data)), st.integers(0, 4), st.sampled_from(words) | st.binary(max_size=2)
    )

    def apply(edits):
        result = data
        for start, length, new in edits:
            result = result[:start] + new + result[start + length :]
        return result

    return st.lists(edit, min_size=1, max_size=2).map(apply)


def repacked(data):
    return [BATCH | {"obs": base64.b64encode(lz4.frame.compress(data)).decode()}]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(width=32) | st.text(max_size=3),
    lambda inner: st.lists(inner, min_size=3, max_size=3) | st.lists(inner, max_size=1),
)
ANY_COLUMN = st.dictionaries(
    st.sampled_from([*BATCH, "new_obs", "action_logp", "truncateds", "agent_index"]),
    JSON_VALUES,
    min_size=1,
    max_size=1,
)
DAMAGED = {
    "json": damaged(json.dumps(BATCH).encode()),
    "batch": ANY_COLUMN.map(lambda column: [BATCH | column]),
    "step": ANY_COLUMN.map(lambda column: [steps_of(BATCH)[0] | column]),
    "pickle": damaged(pickle.dumps(np.ones((3, 2)), 5)).map(repacked),
    "csv": damaged(CSV.encode()),
    "ours": damaged((Path(__file__).parents[1] / "fixtures/v1/log.safetensors").read_bytes()),
}


@pytest.mark.parametrize("kind", DAMAGED)
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_file_gives_a_sound_log_or_an_error_that_names_it(read, kind, data):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            outcome = read(data.draw(DAMAGED[kind]))
        except ValueError as error:
            outcome = str(error)
    if isinstance(outcome, str):
        assert Path(outcome.split()[0].rstrip(",")).is_file(), outcome
    else:
        assert outcome.lengths.sum() == outcome.steps == len(outcome.action)
        assert np.isfinite(outcome.reward).all()
        assert kind == "csv" or outcome.steps in (1, 3)


@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [
        ("cartpole_small.json", 3, 102),
        ("cartpole_rows.jsonl", 3, 102),
        ("cartpole_large.json", 21, 4137),
        ("pendulum_small.json", 1, 40),
        ("pendulum_large.json", 30, 6000),
    ],
)
def test_rllibs_own_files(public_data, name, episodes, steps):
    log = read_log(public_data / "rllib" / name)
    assert (len(log), log.steps) == (episodes, steps)
    goes_on = ~log.terminated[:-1]
    np.testing.assert_allclose(log.next_obs[:-1][goes_on], log.obs[1:][goes_on], atol=1e-6)
    if steps == 102:
        returns = log.returns(0.99)
        assert (returns.mean(), returns.std()) == pytest.approx((28.081624, 10.756066))
    if steps == 40:
        np.testing.assert_allclose(np.hypot(log.obs[:, 0], log.obs[:, 1]), 1, atol=1e-6)
    if name.startswith("pendulum"):
        result = estimate_all(log, dl.make_agent("ppo", "Pendulum-v1"))["wis"]
        assert np.isfinite(result.v_target)
        assert ("unclipped" in str(result.warnings)) == (steps == 6000)


def test_without_steps_a_lost_row_shows_in_the_observations(read):
    def rows(drift):
        return [{"obs": t, "new_obs": t + 1 + drift, "actions": 0, "rewards": 1} for t in range(20)]

    assert read(rows(0)).steps == read(rows(0.5)).steps == 20
    with pytest.warns(UserWarning, match=r"line 6, column 'obs': 1 row"):
        read(rows(0)[:5] + rows(0)[6:])


def test_without_steps_an_ending_that_comes_too_early_is_pointed_out(read):
    def rows(label, ends):
        return [{"eps_id": label, "obs": 0, "actions": 0, "rewards": 1, "dones": e} for e in ends]

    whole = rows(7, [False, True]) + rows(5, [False, True])
    assert read(whole + rows(6, [False, False])).lengths.tolist() == [2, 2, 2]
    with pytest.warns(UserWarning, match=r"line 7, column 'eps_id': 1 episode.* after their end"):
        read(rows(6, [False, True]) + whole + rows(6, [False, False]))
    # Here the labels name envs, of which only one has got through an episode.
    by_env = rows(0, [False] * 3) + rows(1, [False] * 3) + rows(2, [False, True, False])
    assert read(by_env).lengths.tolist() == [3, 3, 2, 1]
