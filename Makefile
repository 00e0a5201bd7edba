# Each target sets up all that it needs. .venv has Python 3.11, NumPy 1 and robosuite 1.5.2;
# .venv312 has Python 3.12, NumPy 2 and robosuite 1.5.1; .venv-libero has LIBERO, robosuite 1.4.0 and MuJoCo 3.2.3.
.PHONY: demo test test-slow lint test-311 test-312 test-libero benchmarks

# Without cached bytecode, every process that the tests start compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

SETUP := setup.cfg pyproject.toml scripts/environment.sh
# Files with slow tests of libraries that only .venv312 has; and files that run there alone, to share the load.
NEED_312 := perception/test_foundation.py datasets/test_lerobot.py policies/test_lerobot.py envs reproduction
LEFT_TO_312 := adaptation/test_prompting.py datasets/test_video.py perception/test_prompts.py perception/test_tracking.py
# What needs LIBERO, and what the versions of robosuite and MuJoCo bear on.
FOR_LIBERO := envs/libero envs/robosuite envs/mujoco tasks/test_lift.py tasks/test_robomimic.py policies/test_libero_protocols.py
# Two environments are tested side by side, so each keeps to one core.
PYTEST := OMP_NUM_THREADS=1 LP_NUM_THREADS=1 bin/python -m pytest -q -p no:cacheprovider

demo: .venv/.demo
	.venv/bin/canon-gym demo

test: lint .venv312/.test .venv-libero/.test
	$(MAKE) --no-print-directory -j2 test-311 test-312 test-libero

lint: .venv/.test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

test-311: .venv/.test
	$(PYTEST:bin/%=.venv/bin/%) $(patsubst %,--ignore tests/%,$(LEFT_TO_312))

test-312: .venv312/.test
	$(PYTEST:bin/%=.venv312/bin/%) -m "not slow and not once and not libero"

test-libero: .venv-libero/.test
	$(PYTEST:bin/%=.venv-libero/bin/%) -m "not slow" $(patsubst %,tests/%,$(FOR_LIBERO))

test-slow: .venv/.test .venv312/.test .venv-libero/.test
	.venv/bin/python -m pytest -m "slow and not libero" --timeout 7200
	.venv312/bin/python -m pytest -m "slow and not libero" --timeout 7200 $(patsubst %,tests/%,$(NEED_312))
	.venv-libero/bin/python -m pytest -m "slow and libero" --timeout 7200 $(patsubst %,tests/%,$(FOR_LIBERO))

benchmarks: .venv312/.benchmarks
	.venv312/bin/python benchmarks/run.py $(SECTIONS)

.venv/.demo: $(SETUP) constraints/python3.11.txt
	scripts/system-packages.sh
	scripts/environment.sh .venv 3.11 .
	touch $@

.venv/.test: .venv/.demo
	scripts/system-packages.sh test
	scripts/environment.sh .venv 3.11 ".[dev,foundation,ray,ycb]" openpi-client vla-eval gymnasium-robotics dm-env lxml
	@# Each of these three pins another MuJoCo, and runs on ours.
	scripts/environment.sh .venv 3.11 . --no-deps metaworld gym-aloha dm-control
	touch $@

.venv312/.test: .venv/.test constraints/python3.12.txt scripts/lavapipe.sh
	scripts/environment.sh .venv312 3.12 ".[dev,foundation,lerobot,maniskill,policies]" stable-baselines3 addict omegaconf
	@# The pins of these two clash with the rest, and the parts that are tested do without them.
	scripts/environment.sh .venv312 3.12 . --no-deps depth-anything-3 robomimic
	scripts/lavapipe.sh
	touch $@

.venv-libero/.test: .venv/.test constraints/libero.txt scripts/libero-assets.sh
	CONSTRAINTS=constraints/libero.txt scripts/environment.sh .venv-libero 3.11 ".[dev,libero]" openpi-client vla-eval
	scripts/libero-assets.sh .venv-libero
	touch $@

.venv312/.benchmarks: .venv312/.test
	scripts/environment.sh .venv312 3.12 ".[benchmarks]"
	touch $@
