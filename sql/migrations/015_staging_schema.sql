-- The schema `staging` replaces `tonight`, and its stage_fingerprints replaces last_scoring.
-- Both hold derived rows only, which the next run computes again.
drop schema if exists tonight cascade;
drop table last_scoring;
