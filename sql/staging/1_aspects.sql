-- One row per named or discovered aspect of the model that scored the reviews.
create table staging.aspects (
    aspect_id varchar not null,
    kind varchar not null, -- named or discovered
    aspect_name varchar not null,
    description varchar,
    top_terms varchar[] not null,
    examples varchar[],
    is_critical boolean not null default false,
    is_fallback boolean not null default false, -- assigned to an opinion that has no other aspect
    stability double, -- a discovered aspect's reproducibility under resampling, from 0 to 1
    named_aspect_id varchar -- the named aspect that a discovered one mostly overlaps
);
