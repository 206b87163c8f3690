-- A database in the first format. It must always open; never rewrite it.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE captures (
	record_id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	agrees BOOLEAN, 
	min_agreement DOUBLE, 
	served TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (record_id)
);
INSERT INTO "captures" VALUES('01a2b243170b7fd1368fe1e4df067d7e','search',1.80087907114788675303e+09,1,NULL,'{"model": "large", "text": "The answer is 4."}','{"id": "01a2b243170b7fd1368fe1e4df067d7e", "messages": [{"role": "user", "content": "What is 2 + 2?"}], "source": "search", "candidates": [{"model": "large", "text": "The answer is 4.", "prompt_tokens": 14, "completion_tokens": 4, "finish_reason": "stop", "seconds": 0.011}, {"model": "medium", "text": "The answer is 4.", "prompt_tokens": 14, "completion_tokens": 4, "finish_reason": "stop", "seconds": 0.01}, {"model": "small", "text": "The answer is 4.", "prompt_tokens": 14, "completion_tokens": 4, "finish_reason": "stop", "seconds": 0.092}]}
');
CREATE TABLE quota_shares (
	"key" TEXT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	unit TEXT NOT NULL, 
	per TEXT NOT NULL, 
	process TEXT NOT NULL, 
	serial BIGINT NOT NULL, 
	used DOUBLE NOT NULL, 
	held DOUBLE NOT NULL, 
	forfeit DOUBLE NOT NULL, 
	written_at DOUBLE NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	waiting_since DOUBLE, 
	PRIMARY KEY ("key", ends_at, unit, per, process)
);
INSERT INTO "quota_shares" VALUES('search',1798761600,'usd','month','ad9c7afca1890f16',2,4.42e-06,0.0,0.0,1.79828707113535785676e+09,1.79828710113535785676e+09,NULL);
CREATE TABLE requests (
	record_id TEXT NOT NULL, 
	id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	route TEXT NOT NULL, 
	asked_for TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	bill TEXT NOT NULL, 
	user TEXT, 
	target TEXT, 
	model TEXT, 
	time DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	flops DOUBLE NOT NULL, 
	usd DOUBLE NOT NULL, 
	saved_flops DOUBLE NOT NULL, 
	saved_usd DOUBLE NOT NULL, 
	status BIGINT NOT NULL, 
	prompt_tokens BIGINT NOT NULL, 
	completion_tokens BIGINT NOT NULL, 
	score DOUBLE, 
	PRIMARY KEY (record_id)
);
INSERT INTO "requests" VALUES('01a2b243170b7fd1368fe1e4df067d7e','7b7f94652d394b569ecdd32ef53e05bb','search','/v1/chat/completions','modi','answered','{"policy":"auto","budget":{"unit":"usd","limit":0.00473754000473754,"spent":4.42e-6,"used":4.42e-6,"overshoot":0.0},"cost":{"predictor":{"flops":0.0,"usd":0.0},"models":{"flops":468070041600.0,"usd":4.42e-6},"fuser":{"flops":0.0,"usd":0.0}},"used":{"flops":468070041600.0,"usd":4.42e-6},"candidates":[{"model":"large","stage":1,"purpose":"answer","status":"ok","predicted_quality":0.7,"score":null,"mean_logprob":null,"self_check":null,"prompt_tokens":14,"completion_tokens":4,"max_tokens":4096,"cost":{"flops":324044826624.0,"usd":3.06e-6},"used":{"flops":324044826624.0,"usd":3.06e-6},"estimated":false,"seconds":0.010566717999608954},{"model":"medium","stage":2,"purpose":"answer","status":"ok","predicted_quality":0.55,"score":null,"mean_logprob":null,"self_check":null,"prompt_tokens":14,"completion_tokens":4,"max_tokens":4096,"cost":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"used":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"estimated":false,"seconds":0.0038146999995660735}],"seconds":{"predictor":0.0,"models":0.014563801000804233,"fuser":0.00004524500036495738},"finish_reason":"stop","fuser":"vote","predictor":"priors","baseline":{"model":"large","cost":{"flops":324044826624.0,"usd":3.06e-6},"saved":{"flops":-144025214976.0,"usd":-1.3600000000000001e-6}},"notices":["no_router"]}','ada',NULL,'large',1798287070.987,7.9188573999999789521e-02,468070041600.0,4.42e-06,-144025214976.0,-1.36000000000000010789e-06,200,28,8,0.75);
INSERT INTO "requests" VALUES('01a2b24317439b0409b66a88998429ef','7b7f94652d394b569ecdd32ef53e05bb','(capture)','(capture)','small','captured','{"policy":"auto","budget":{"unit":"usd","limit":0.0004119600004119601,"spent":3.4000000000000003e-7,"used":3.4000000000000003e-7,"overshoot":0.0},"cost":{"predictor":{"flops":0.0,"usd":0.0},"models":{"flops":36011206656.0,"usd":3.4000000000000003e-7},"fuser":{"flops":0.0,"usd":0.0}},"used":{"flops":36011206656.0,"usd":3.4000000000000003e-7},"candidates":[{"model":"small","stage":1,"purpose":"answer","status":"ok","predicted_quality":0.4,"score":null,"mean_logprob":null,"self_check":null,"prompt_tokens":14,"completion_tokens":4,"max_tokens":4096,"cost":{"flops":36011206656.0,"usd":3.4000000000000003e-7},"used":{"flops":36011206656.0,"usd":3.4000000000000003e-7},"estimated":false,"seconds":0.0920550179998827}],"seconds":{"predictor":0.0,"models":0.09214882200012653,"fuser":0.0},"finish_reason":"stop","fuser":null,"predictor":"priors","baseline":{"model":"large","cost":{"flops":324044826624.0,"usd":3.06e-6},"saved":{"flops":0.0,"usd":0.0}},"notices":[]}',NULL,NULL,'small',1798287071.043,9.30281390001255203969e-02,36011206656.0,3.40000000000000026983e-07,-36011206656.0,-3.40000000000000026983e-07,200,14,4,NULL);
INSERT INTO "requests" VALUES('01a2b24317a086fba48b9202d6c630bc','7b7f94652d394b569ecdd32ef53e05bb','(capture)','(capture)','medium','captured','{"policy":"auto","budget":{"unit":"usd","limit":0.0016478400016478403,"spent":1.3600000000000001e-6,"used":1.3600000000000001e-6,"overshoot":0.0},"cost":{"predictor":{"flops":0.0,"usd":0.0},"models":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"fuser":{"flops":0.0,"usd":0.0}},"used":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"candidates":[{"model":"medium","stage":1,"purpose":"answer","status":"ok","predicted_quality":0.55,"score":null,"mean_logprob":null,"self_check":null,"prompt_tokens":14,"completion_tokens":4,"max_tokens":4096,"cost":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"used":{"flops":144025214976.0,"usd":1.3600000000000001e-6},"estimated":false,"seconds":0.009947549000571598}],"seconds":{"predictor":0.0,"models":0.01004016299975774,"fuser":0.0},"finish_reason":"stop","fuser":null,"predictor":"priors","baseline":{"model":"large","cost":{"flops":324044826624.0,"usd":3.06e-6},"saved":{"flops":0.0,"usd":0.0}},"notices":[]}',NULL,NULL,'medium',1798287071.136,1.08277970002745860256e-02,144025214976.0,1.36000000000000010789e-06,-144025214976.0,-1.36000000000000010789e-06,200,14,4,NULL);
CREATE TABLE routers (
	number INTEGER NOT NULL, 
	promoted_at DOUBLE NOT NULL, 
	rolled_back_at DOUBLE, 
	report TEXT NOT NULL, 
	archive BLOB, 
	PRIMARY KEY (number)
);
INSERT INTO "routers" VALUES(1,1.79828707145335030554e+09,NULL,'{"promote": true, "reason": "it costs less", "figures": {"new": {"quality": 1.0, "cost": 0.4}}}',X'504B030414000000080065619A5D43BFA6A304000000020000000D0000006D616E69666573742E6A736F6EABAE0500504B0102140314000000080065619A5D43BFA6A304000000020000000D0000000000000000000000A481000000006D616E69666573742E6A736F6E504B050600000000010001003B0000002F0000000000');
CREATE TABLE usage_by_model (
	day TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	model TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	prompt_tokens BIGINT NOT NULL, 
	completion_tokens BIGINT NOT NULL, 
	flops DOUBLE NOT NULL, 
	usd DOUBLE NOT NULL, 
	saved_flops DOUBLE NOT NULL, 
	saved_usd DOUBLE NOT NULL, 
	PRIMARY KEY (day, "key", model)
)
 WITHOUT ROWID

;
INSERT INTO "usage_by_model" VALUES('2026-12-26','(capture)','medium',0,1,14,4,144025214976.0,1.36000000000000010789e-06,-144025214976.0,-1.36000000000000010789e-06);
INSERT INTO "usage_by_model" VALUES('2026-12-26','(capture)','small',0,1,14,4,36011206656.0,3.40000000000000026983e-07,-36011206656.0,-3.40000000000000026983e-07);
INSERT INTO "usage_by_model" VALUES('2026-12-26','search','large',1,1,14,4,324044826624.0,3.06e-06,-144025214976.0,-1.36000000000000010789e-06);
INSERT INTO "usage_by_model" VALUES('2026-12-26','search','medium',0,1,14,4,144025214976.0,1.36000000000000010789e-06,0.0,0.0);
CREATE TABLE usage_by_user (
	day TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	user TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	prompt_tokens BIGINT NOT NULL, 
	completion_tokens BIGINT NOT NULL, 
	flops DOUBLE NOT NULL, 
	usd DOUBLE NOT NULL, 
	saved_flops DOUBLE NOT NULL, 
	saved_usd DOUBLE NOT NULL, 
	PRIMARY KEY (day, "key", user)
)
 WITHOUT ROWID

;
INSERT INTO "usage_by_user" VALUES('2026-12-26','(capture)','',0,2,28,8,180036421632.0,1.70000000000000024073e-06,-180036421632.0,-1.70000000000000024073e-06);
INSERT INTO "usage_by_user" VALUES('2026-12-26','search','ada',1,2,28,8,468070041600.0,4.42e-06,-144025214976.0,-1.36000000000000010789e-06);
CREATE TABLE usage_by_user_and_model (
	day TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	user TEXT NOT NULL, 
	model TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	prompt_tokens BIGINT NOT NULL, 
	completion_tokens BIGINT NOT NULL, 
	flops DOUBLE NOT NULL, 
	usd DOUBLE NOT NULL, 
	saved_flops DOUBLE NOT NULL, 
	saved_usd DOUBLE NOT NULL, 
	PRIMARY KEY (day, "key", user, model)
)
 WITHOUT ROWID

;
INSERT INTO "usage_by_user_and_model" VALUES('2026-12-26','(capture)','','medium',0,1,14,4,144025214976.0,1.36000000000000010789e-06,-144025214976.0,-1.36000000000000010789e-06);
INSERT INTO "usage_by_user_and_model" VALUES('2026-12-26','(capture)','','small',0,1,14,4,36011206656.0,3.40000000000000026983e-07,-36011206656.0,-3.40000000000000026983e-07);
INSERT INTO "usage_by_user_and_model" VALUES('2026-12-26','search','ada','large',1,1,14,4,324044826624.0,3.06e-06,-144025214976.0,-1.36000000000000010789e-06);
INSERT INTO "usage_by_user_and_model" VALUES('2026-12-26','search','ada','medium',0,1,14,4,144025214976.0,1.36000000000000010789e-06,0.0,0.0);
CREATE INDEX requests_of_key ON requests ("key", record_id);
CREATE INDEX requests_of_user ON requests (user, record_id) WHERE "user" IS NOT NULL;
CREATE INDEX requests_with_score ON requests (record_id) WHERE score IS NOT NULL;
CREATE INDEX ix_captures_expires_at ON captures (expires_at);
COMMIT;
