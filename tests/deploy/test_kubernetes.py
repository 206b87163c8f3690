from urllib.parse import urlsplit

import pytest
import yaml

from modi import __version__
from tests.deploy.programs import ROOT

OLDEST_VERSION = "1.30"


def of_kind(manifests, kind):
    return {each["metadata"]["name"]: each for each in manifests if each["kind"] == kind}


@pytest.fixture
def pods(manifests):
    specs = {name: each["spec"] for name, each in of_kind(manifests, "Deployment").items()}
    specs["postgres"] = of_kind(manifests, "StatefulSet")["postgres"]["spec"]
    specs |= {name: job["spec"]["jobTemplate"]["spec"] for name, job in of_kind(manifests, "CronJob").items()}
    return {name: spec["template"] for name, spec in specs.items()}


def container_of(pod):
    [container] = pod["spec"]["containers"]
    return container


def test_the_manifests_follow_the_strict_schemas(manifests):
    validator = pytest.importorskip("kubernetes_validate", reason="install kubernetes-validate from PyPI")
    for manifest in manifests:
        validator.validate(manifest, OLDEST_VERSION, strict=True)
    with pytest.raises(validator.ValidationError):
        validator.validate(of_kind(manifests, "Service")["api"] | {"sepc": {}}, OLDEST_VERSION, strict=True)


def test_each_service_selects_its_own_pods_alone(manifests, pods):
    for name, service in of_kind(manifests, "Service").items():
        selector = service["spec"]["selector"].items()
        assert [each for each, pod in pods.items() if selector <= pod["metadata"]["labels"].items()] == [name]


def test_every_volume_has_its_source(manifests, pods):
    sources = {*of_kind(manifests, "ConfigMap"), *of_kind(manifests, "PersistentVolumeClaim")}
    for pod in (pod for name, pod in pods.items() if name != "postgres"):
        volumes = pod["spec"]["volumes"]
        assert {each["name"] for each in volumes} == {
            each["name"] for each in container_of(pod)["volumeMounts"]
        }
        for volume in volumes:
            source = volume.get("configMap") or volume.get("persistentVolumeClaim") or {}
            assert set(source.values()) <= sources


def test_the_workers_are_those_of_the_compose_file(manifests, pods, compose, pool):
    def without_own_flags(arguments):
        for_a_shared_gpu = ("--gpu-memory", "--max-model-len", "--max-num-batched-tokens", "--max-batch-size")
        return {each for each in arguments if not each.startswith((*for_a_shared_gpu, "--shutdown-timeout"))}

    for url in [pool.fuser.url, *(model.url[0] for model in pool.models)]:
        address = urlsplit(url)
        container, service = container_of(pods[address.hostname]), compose[address.hostname]
        assert of_kind(manifests, "Service")[address.hostname]["spec"]["ports"][0]["port"] == address.port
        assert container["args"][0] == service["command"][0]
        assert without_own_flags(container["args"]) == without_own_flags(service["command"])
        assert container["image"] == service["image"] or address.hostname == "fuser"


def test_the_api_and_every_model_scale(manifests, pods):
    scalers = {
        each["spec"]["scaleTargetRef"]["name"]: each["spec"]
        for each in of_kind(manifests, "HorizontalPodAutoscaler").values()
    }
    assert (
        scalers.keys() == pods.keys() - {"fuser", "train", "learn", "postgres"}
        and scalers.pop("api")["minReplicas"] >= 2
    )
    assert not any("replicas" in each["spec"] for each in of_kind(manifests, "Deployment").values())
    adapter = yaml.safe_load((ROOT / "deploy/kubernetes/monitoring/adapter-values.yaml").read_text())
    served = {rule["name"]["as"] for rule in adapter["rules"]["custom"]}
    assert {each["metrics"][0]["pods"]["metric"]["name"] for each in scalers.values()} == served


def test_requests_in_progress_have_time_to_finish(pods, pool):
    def seconds_to_drain(pod):
        pause = int(container_of(pod)["lifecycle"]["preStop"]["exec"]["command"][1])
        return pod["spec"]["terminationGracePeriodSeconds"] - pause

    assert seconds_to_drain(pods["api"]) > pool.server.drain_s
    for model in pool.models:
        pod = pods[urlsplit(model.url[0]).hostname]
        assert f"--shutdown-timeout={pool.timeout_s:g}" in container_of(pod)["args"]
        assert seconds_to_drain(pod) > pool.timeout_s


def test_no_rollout_takes_a_pod_down_before_its_successor_is_ready(manifests, pods):
    for name, deployment in of_kind(manifests, "Deployment").items():
        assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
        assert {"readinessProbe", "lifecycle"} <= container_of(pods[name]).keys()


def test_the_api_has_the_small_image_and_both_are_tagged_with_the_version(pods):
    images = [container_of(pods[name])["image"].rpartition("/")[2] for name in ("api", "fuser")]
    assert images == [f"modi:{__version__}", f"modi-gpu:{__version__}"]


def test_the_api_reads_its_keys_from_files_that_follow_the_secret(manifests, pods):
    container = container_of(pods["api"])
    [source] = container["envFrom"]
    settings = of_kind(manifests, "ConfigMap")[source["configMapRef"]["name"]]["data"]
    [mount] = [
        each for each in container["volumeMounts"] if each["mountPath"] == settings["MODI_SECRETS_DIR"]
    ]
    assert "subPath" not in mount  # such a mount is never updated
    assert {"name": mount["name"], "secret": {"secretName": "modi"}} in pods["api"]["spec"]["volumes"]
    assert urlsplit(settings["DATABASE_URL"]).hostname in of_kind(manifests, "Service")


def test_a_job_gives_each_shared_folder_to_the_user_that_writes_it(manifests, pods):
    script = container_of(of_kind(manifests, "Job")["own-volumes"]["spec"]["template"])["args"][-1]
    chowns = [step.split()[1:] for step in script.split("&&") if "chown" in step]
    owners = {folder: int(user) for user, *folders in chowns for folder in folders}
    assert owners == {
        f"/volumes/{mount['name']}/{mount.get('subPath', '')}".rstrip("/"): pod["spec"][
            "securityContext"
        ].get("runAsUser", 10001)
        for pod in pods.values()
        for mount in container_of(pod)["volumeMounts"]
        if mount["name"] in ("data", "models")
    }


def test_pod_monitors_cover_the_jobs_of_the_scrape_file(pods):
    folder = ROOT / "deploy/kubernetes/monitoring"
    jobs = set()
    for monitor in yaml.safe_load_all((folder / "pod-monitors.yaml").read_text()):
        [endpoint], labels = (
            monitor["spec"]["podMetricsEndpoints"],
            monitor["spec"]["selector"]["matchLabels"],
        )
        chosen = [pod for pod in pods.values() if labels.items() <= pod["metadata"]["labels"].items()]
        assert {container_of(pod)["ports"][-1]["name"] for pod in chosen} == {endpoint["port"]}
        jobs.add(endpoint["relabelings"][0]["replacement"])
    assert jobs == {
        job["job_name"] for job in yaml.safe_load((folder / "scrape.yaml").read_text())["scrape_configs"]
    }


def test_no_pod_runs_as_root_and_no_secret_is_in_the_manifests(manifests, pods):
    for pod in pods.values():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert container_of(pod)["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert not of_kind(manifests, "Secret")
