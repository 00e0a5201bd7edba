"""Policy servers on loopback: one that speaks as openpi's does, and vla-eval's own."""

import threading
from contextlib import contextmanager

import numpy as np
from websockets.sync.server import serve


@contextmanager
def openpi_server(answer, key=None, received=None):
    """With openpi's own codec. `received` collects the bytes of each request."""
    from openpi_client import msgpack_numpy

    def talk(connection):
        connection.send(msgpack_numpy.packb({}))
        for message in connection:
            if received is not None:
                received.append(message)
            reply = answer(msgpack_numpy.unpackb(message))
            if reply is not None:
                connection.send(reply if isinstance(reply, str) else msgpack_numpy.packb(reply))
            if isinstance(reply, str):
                return

    def admit(connection, request):
        if key and request.headers.get("Authorization") != f"Api-Key {key}":
            return connection.respond(401, "Wrong key.")
        return None

    with serve(talk, "127.0.0.1", 0, process_request=admit, compression=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


@contextmanager
def vla_eval_server(act=lambda *_: np.zeros((4, 7)), params=None, action_spec=None, **settings):
    """A real `PredictModelServer` around `act(observation, step)`. Its `log` has each message, and `batches` sizes."""
    import vla_eval
    from vla_eval.model_servers import PredictModelServer

    class Server(PredictModelServer):
        def get_observation_params(self):
            return params or {}

        def get_action_spec(self):
            return action_spec or {}

        def get_observation_spec(self):
            return {}

        def predict_batch(self, observations, contexts):
            self.batches.append(len(observations))
            return [{"actions": act(seen, context.step)} for seen, context in zip(observations, contexts, strict=True)]

        async def on_episode_start(self, config, context):
            self.log.append(("start", config, context.session_id))
            await super().on_episode_start(config, context)

        async def on_observation(self, observation, context):
            self.log.append(("observation", observation, context.session_id))
            await super().on_observation(observation, context)

        async def on_episode_end(self, result, context):
            self.log.append(("end", result, context.session_id))
            await super().on_episode_end(result, context)
            self.ended.release()

        def payloads(self, kind):
            return [payload for found, payload, _ in self.log if found == kind]

    server = Server(**{"chunk_size": 4, **settings})
    server.log, server.batches, server.ended = [], [], threading.Semaphore(0)
    with vla_eval.serve_background(server, host="127.0.0.1") as handle:
        server.url = handle.url
        yield server
