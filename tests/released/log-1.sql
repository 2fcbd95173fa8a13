BEGIN TRANSACTION;
CREATE TABLE sortgate_events (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	request BIGINT NOT NULL,
	version INTEGER NOT NULL,
	state TEXT NOT NULL,
	note TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "sortgate_events" VALUES(1,1798523142.93432,0,1,'on_trial','For a test.');
CREATE TABLE sortgate_labels (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	request BIGINT NOT NULL,
	queue TEXT NOT NULL,
	answer TEXT,
	withdrawn BOOLEAN NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE sortgate_log (
	schema_version INTEGER NOT NULL,
	task TEXT NOT NULL,
	last_request BIGINT NOT NULL
);
INSERT INTO "sortgate_log" VALUES(1,'t',2);
CREATE TABLE sortgate_requests (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	"key" TEXT,
	question TEXT NOT NULL,
	audit_rate DOUBLE NOT NULL,
	audited BOOLEAN NOT NULL,
	trial INTEGER,
	version INTEGER,
	accepted BOOLEAN NOT NULL,
	confidence DOUBLE,
	guess TEXT,
	reasons TEXT NOT NULL,
	call TEXT,
	digest TEXT,
	title TEXT,
	text TEXT,
	teacher TEXT,
	answer TEXT,
	truncated BOOLEAN,
	input_tokens INTEGER,
	output_tokens INTEGER,
	usd DOUBLE,
	retry_at DOUBLE,
	rejections INTEGER,
	PRIMARY KEY (id)
);
INSERT INTO "sortgate_requests" VALUES(1,1.79852314437629151339e+09,NULL,'74c665fa0562',1.0,1,1,NULL,0,NULL,NULL,'no_gate','answered','3580c9562aee14d3532bd202e4ba3cc2','','an invoice','none','{"label": "invoice", "sublabel": null}',0,0,0,0.0,NULL,0);
INSERT INTO "sortgate_requests" VALUES(2,1.79852314437629151339e+09,NULL,'74c665fa0562',1.0,1,1,NULL,0,NULL,NULL,'no_gate','answered','e68136d5400f8fb33cb80ced26160765','','a lease','none','{"label": "contract", "sublabel": "lease"}',0,0,0,0.0,NULL,0);
CREATE TABLE sortgate_totals (
	day INTEGER NOT NULL,
	version INTEGER NOT NULL,
	name TEXT NOT NULL,
	value DOUBLE NOT NULL,
	PRIMARY KEY (day, version, name)
);
INSERT INTO "sortgate_totals" VALUES(20816,0,'requests',2.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'none',0.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'audits',2.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'reason:no_gate',2.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'call:pending',0.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'calls',2.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'teacher',2.0);
INSERT INTO "sortgate_totals" VALUES(20816,0,'call:answered',2.0);
CREATE TABLE sortgate_versions (
	number INTEGER NOT NULL,
	state TEXT NOT NULL,
	question TEXT NOT NULL,
	model TEXT NOT NULL,
	location TEXT,
	last_request BIGINT NOT NULL,
	last_label BIGINT NOT NULL,
	trained_rows INTEGER NOT NULL,
	"plan" JSON,
	trial_audits INTEGER NOT NULL,
	certificate JSON,
	monitor JSON,
	tag TEXT,
	PRIMARY KEY (number)
);
INSERT INTO "sortgate_versions" VALUES(1,'on_trial','74c665fa0562','ec22faba001909f879e64cd89fb1da2ffc0a5bd86a9da2440a82d3dae0814148',NULL,0,0,500,'{"trial": {"number": 1, "alpha": 0.010000000000000009, "teacher": "none"}, "risk_budget": 0.05, "rows": 120, "thresholds": [0.0]}',2,NULL,NULL,NULL);
CREATE INDEX sortgate_requests_digest ON sortgate_requests (digest) WHERE digest IS NOT NULL;
CREATE INDEX sortgate_requests_key ON sortgate_requests ("key") WHERE "key" IS NOT NULL;
CREATE INDEX sortgate_requests_trial ON sortgate_requests (trial) WHERE trial IS NOT NULL;
CREATE INDEX sortgate_requests_retry_at ON sortgate_requests (retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX sortgate_requests_call ON sortgate_requests (call) WHERE call IS NOT NULL;
CREATE INDEX ix_sortgate_labels_request ON sortgate_labels (request);
COMMIT;
