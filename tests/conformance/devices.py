"""Made-up devices. They stand in a module of their own, since a child process imports them."""

import os
import time

import numpy as np

import refnx
from refnx.runners.base import Runner


class Faulty(Runner):
    """It computes with the reference, but for a few operators."""

    arithmetic = "exact"

    def run(self, feeds, *, expose=False):
        nodes = self.model.graph.nodes
        ops = {node.op for node in nodes}
        if "Sin" in ops:
            os._exit(7)
        if "Cos" in ops:
            time.sleep(600)
        for node in nodes:
            if node.op == "Tan":
                raise refnx.RefnxError(f"it has no kernel for {node.name}")
            if node.op == "Sinh":
                raise refnx.RefnxError("a shader <b>failed</b>")
        results = refnx.Interpreter(self.model, arithmetic=self.arithmetic).run(None, feeds)
        tensors = dict(zip(self.output_names, results, strict=True))
        for node in (node for node in nodes if node.op == "Relu"):
            y = tensors[node.outputs[0]] = tensors[node.outputs[0]].copy()
            y[:, 64:] = np.abs(feeds[node.inputs[0]][:, 64:])
        return tensors

    def record(self):
        return {"versions": {}, "device": "a made-up device", "placement": {}}


class Stepwise(Faulty):
    arithmetic = "stepwise"
