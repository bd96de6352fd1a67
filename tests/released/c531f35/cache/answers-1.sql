PRAGMA user_version = 0;
PRAGMA application_id = 0;
BEGIN TRANSACTION;
CREATE TABLE answers (key BLOB PRIMARY KEY, answer TEXT NOT NULL);
INSERT INTO "answers" VALUES(X'0859A3DF7067A2FB69538240CEFB31C76DE7A5B2A94C603D2719CB23D2815040','{"text":"It is ZORVEXA.","reasoning":"","finish":"stop","prompt_tokens":0,"new_tokens":0,"logprobs":[]}');
CREATE TABLE sampled_until(ns);
INSERT INTO "sampled_until" VALUES(0);
COMMIT;
