-- Emerging topics are problems, which keep their ids by these tables. history.emerging_members
-- stays as the record of earlier ones.

-- The found problems of a run, from which the next one starts.
create table history.found_problems (
    run_id varchar not null,
    problem_id varchar not null,
    problem_name varchar not null, -- a phrase of one of its examples; empty once that is erased
    aspect_id varchar not null,
    is_request boolean not null
);

create table history.found_examples (
    run_id varchar not null,
    problem_id varchar not null,
    position integer not null,
    review_id varchar not null,
    clause varchar not null
);
