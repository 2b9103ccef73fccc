-- Every problem that is counted: a hidden one has no row, and a merged one is part of its target.
create table staging.problems (
    problem_id varchar not null,
    problem_name varchar not null,
    aspect_id varchar not null, -- a named aspect
    origin varchar not null, -- catalogue, found (discovered) or tracked
    is_request boolean not null,
    stability double, -- reproducibility under resampling, from 0 to 1, or null if not estimated
    examples varchar[] not null default [],
    definition varchar
);

-- Problems that the user hid or merged. They are published so that commands can match texts against
-- the same set of problems as the run.
create table staging.hidden_problems (
    problem_id varchar not null,
    problem_name varchar not null,
    aspect_id varchar not null,
    origin varchar not null,
    is_request boolean not null,
    is_hidden boolean not null,
    merged_into varchar, -- the problem_id that receives this problem's reports
    examples varchar[] not null
);
