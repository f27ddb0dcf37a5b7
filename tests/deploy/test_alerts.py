"""The alert rules, evaluated by promtool."""

import subprocess

import pytest
import yaml

from tests.support.chart import CHART
from tests.support.herd import ROOT
from tokenherd.sandbox.promtool import ensure_promtool

FILE = CHART / "files/alerts.yaml"
ALERTS = [rule["alert"] for rule in yaml.safe_load(FILE.read_text())["groups"][0]["rules"]]

# For each series, its values each minute: in a spell that must not fire the alert, and in one that must.
CASES = {
    "TokenherdReconcilersDown": {
        'ready{component="reconciler", pod="a"}': ("0x60", "0x60"),
        'ready{component="reconciler", pod="b"}': ("1x20 0x3 1x40", "1x20 stale"),
    },
    "TokenherdWatcherDown": {
        'ready{component="watcher", pod="a"}': ("1x20 0x3 1x40", "1x20 0x40"),
        'watched_clusters{cluster="home", pod="a"}': ("1x60", "1x60"),
        'ready{component="watcher", pod="b"}': ("1x60", "1x60"),
        'watched_clusters{cluster="home", pod="b"}': ("0x60", "0x60"),
    },
    "TokenherdForwardLagging": {'forward_lag_seconds{durable="siem"}': ("0+60x8 0x52", "0+60x60")},
    "TokenherdForwardDown": {'ready{component="forward"}': ("1x20 0x5 1x35", "1x20 0x40")},
    "TokenherdWebhookDown": {'ready{component="webhook"}': ("_x30 1x10 0x3 1x20", "1x20 stale")},
    "TokenherdTokensOverdue": {"tokens_overdue{}": ("0x20 1 0x40", "0x20 1x40")},
    "TokenherdTokensNotReady": {
        'managedtokens{reason="Delivered"}': ("9x60", "9x60"),
        'managedtokens{reason="Disabled"}': ("1x60", "1x60"),
        'managedtokens{reason="Conflict"}': ("1x20 0x40", "1x60"),
    },
    "TokenherdWatchSilent": {'watch_silence_seconds{cluster="home"}': ("240x60", "0+60x60")},
    "TokenherdBacklogOld": {'backlog_age_seconds{queue="bulk"}': ("0+60x5 0x55", "0+60x60")},
    "TokenherdAPICallsFailing": {
        'api_calls_total{result="ok"}': ("0+60x60", "0+60x60"),
        'api_calls_total{result="not_found"}': ("0+60x60", "0x60"),
        'api_calls_total{result="denied"}': ("0+1x60", "0+60x60"),
    },
    "TokenherdCollectorSilent": {
        'collector_posts_total{code="200"}': ("0+2x20 40x5 42+2x35", "0+2x20 40x40")
    },
    "TokenherdPassesFailing": {'pass_duration_seconds_count{result="failed"}': ("0+9x5 45x55", "0+1x60")},
    "TokenherdNamespaceRateLimited": {"rate_limited_total{}": ("0x9 3x50", "0+1x60")},
    "TokenherdScannerDown": {'ready{component="scanner"}': ("1x20 0x3 1x40", "1x20 0x40")},
    "TokenherdHeldTokensDead": {
        'held_tokens{state="foreign"}': ("9x60", "9x60"),
        'held_tokens{state="dead"}': ("0x20 1x3 0x40", "0x20 1x40"),
    },
    "TokenherdHeldTokensExpiring": {"held_tokens_expiring{}": ("0x20 1x10 0x30", "0x20 1x40")},
    # A whole fleet's tokens dying once is a repair, not a fight.
    "TokenherdTokensKeepDying": {'invalidations_total{reason="AnchorDeleted"}': ("0x9 900x50", "0+2x60")},
}


@pytest.mark.parametrize("alert", ALERTS)
def test_it_fires_for_lasting_trouble_only_and_has_a_runbook(alert, tmp_path):
    def spell(which, minutes, expected):
        series = [
            {"series": "tokenherd_" + name.replace("{", '{job="tokenherd", '), "values": values[which]}
            for name, values in CASES[alert].items()
        ]
        firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        checks = [
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": expected}]}
            for minute in minutes
        ]
        return {"interval": "1m", "input_series": series, "promql_expr_test": checks}

    suite = {"rule_files": [str(FILE)], "tests": [spell(0, range(60), 0), spell(1, [45], 1)]}
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    done = subprocess.run(
        [ensure_promtool(), "test", "rules", tmp_path / "suite.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"### {alert}\n" in (ROOT / "docs/operating.md").read_text()
