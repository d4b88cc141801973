-- A database of schema version 1, with made-up jobs. Every later version has to open it, so it never changes.
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    experiment_name TEXT NOT NULL,
    step INTEGER NOT NULL,
    task_name TEXT NOT NULL,
    model_path TEXT NOT NULL,  -- as submitted
    setup TEXT NOT NULL,  -- JSON: the suite and the engine
    inputs TEXT,  -- JSON: the policy and the contract in the job's folder
    fingerprint TEXT,  -- equal for jobs that are the same in every respect
    attempts INTEGER NOT NULL DEFAULT 0,
    submitted REAL NOT NULL,  -- Unix time
    started REAL,
    ended REAL,
    preflight TEXT,  -- JSON
    summary TEXT,  -- JSON: the scores and the worst episodes
    error TEXT,
    error_msg TEXT
);
CREATE INDEX by_status ON jobs (status, number);
CREATE INDEX by_fingerprint ON jobs (fingerprint);
PRAGMA user_version = 1;
INSERT INTO jobs VALUES (1, 'a', 'finished', 'trot', 500, 'go2', 'policy.pt', '{"suite": {"terrains": ["flat"], "frictions": [1.0], "materials": null, "payloads": [0.0], "seeds": [0], "search_seeds": [0, 1, 2, 3, 4], "protocol": "standard", "level": null, "goals": ["max_velocity", "diagonal_velocity"], "spawn": "level_eval", "time_limit": null}, "engine": "mjx"}', '{"policy": "policy/policy.pt", "contract_name": "go2", "contract_source": "the built-in contracts"}', 'f1', 1, 1000.0, 1001.0, 1060.0, '[{"passed": true, "text": "Contract go2: robot go2 at 50 Hz."}]', '{"scores": {"flat": 0.5, "benchmark": 0.5}, "contract_suspect": false, "episodes": [{"name": "flat-friction1-seed0-max_velocity0", "status": "fell", "quality": 0.1}]}', NULL, NULL);
INSERT INTO jobs VALUES (2, 'b', 'error', 'trot', 1000, 'go2', 'policy.pt', '{"suite": {"terrains": ["flat"], "frictions": [1.0], "materials": null, "payloads": [0.0], "seeds": [0], "search_seeds": [0, 1, 2, 3, 4], "protocol": "standard", "level": null, "goals": ["max_velocity", "diagonal_velocity"], "spawn": "level_eval", "time_limit": null}, "engine": "mjx"}', NULL, NULL, 0, 2000.0, NULL, 2000.0, NULL, NULL, 'policy.pt is empty.', 'policy.pt is empty.');
INSERT INTO jobs VALUES (3, 'c', 'pending', 'trot', 1500, 'go2', 'policy.pt', '{"suite": {"terrains": ["flat"], "frictions": [1.0], "materials": null, "payloads": [0.0], "seeds": [0], "search_seeds": [0, 1, 2, 3, 4], "protocol": "standard", "level": null, "goals": ["max_velocity", "diagonal_velocity"], "spawn": "level_eval", "time_limit": null}, "engine": "mjx"}', '{"policy": "policy/policy.pt", "contract_name": "go2", "contract_source": "the built-in contracts"}', 'f3', 0, 3000.0, NULL, NULL, NULL, NULL, NULL, NULL);
COMMIT;
