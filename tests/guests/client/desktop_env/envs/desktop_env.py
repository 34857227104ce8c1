"""Stands in for WAA's client, for tasks whose steps and checks are commands in the guest."""

import time

import requests


class SetUp:
    def __init__(self, url):
        self.url = url

    def setup(self, steps):
        for step in steps:
            getattr(self, f"_{step['type']}_setup")(**step["parameters"])

    def _execute_setup(self, command):
        requests.post(f"{self.url}/setup/execute", json={"command": command})

    def _sleep_setup(self, seconds):
        time.sleep(seconds)

    def reset_cache_dir(self, folder):
        pass


class DesktopEnv:
    def __init__(self, cache_dir, emulator_ip):
        self.cache_dir, self.url = cache_dir, f"http://{emulator_ip}:5000"
        self.controller, self.setup_controller = self, SetUp(self.url)

    def get_probe(self):
        requests.get(f"{self.url}/probe")

    def _set_task_info(self, task):
        def get_vm_command_line(env, result):
            return requests.post(f"{self.url}/execute", json={"command": result["command"]}).json()["output"]

        def exact_match(output, rules):
            return float(output == rules["expected"])

        self.evaluator = task["evaluator"]
        self.result_getter, self.expected_getter, self.metric = get_vm_command_line, None, exact_match

    def evaluate(self):
        self.setup_controller.setup(self.evaluator.get("postconfig", []))
        gave_up = self.action_history == ["FAIL"]
        if gave_up or self.evaluator["func"] == "infeasible":
            return float(gave_up and self.evaluator["func"] == "infeasible")
        return self.metric(self.result_getter(self, self.evaluator["result"]), self.evaluator["expected"]["rules"])
