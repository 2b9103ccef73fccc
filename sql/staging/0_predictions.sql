-- The staging tables, from which alerts and the release are built. Those in this file hold the
-- predictions for each review, and stay valid until the model or the review changes.
drop schema if exists staging cascade;
create schema staging;

-- The latest version of each review with text up to the run's as-of date, excluding deleted ones.
create table staging.reviews (
    review_id varchar not null,
    app_id varchar not null,
    reviewed_at timestamp not null,
    stars tinyint not null,
    text varchar not null,
    app_version varchar,
    thumbs_up integer,
    replied_at timestamp
);

-- One row per stage: a fingerprint of the inputs from which its tables below were computed.
create table staging.stage_fingerprints (
    -- reading (predictions), counting (problem reports) or scoring (aspects, problems and rates)
    stage varchar primary key,
    fingerprint varchar not null
);

-- One row per review, once there is a model.
create table staging.review_predictions (
    review_id varchar not null,
    reading varchar not null, -- opinion, no_opinion or unknown_language
    language varchar, -- noqa: RF04
    polarity varchar, -- null for unknown_language
    p_positive double, -- the probability that the opinion is positive
    n_clauses integer not null,
    n_unassigned_clauses integer not null -- clauses in no discovered aspect
);

-- One row per review and aspect that it mentions.
create table staging.mentions (
    review_id varchar not null,
    aspect_id varchar not null,
    polarity varchar not null,
    p_positive double,
    membership double not null,
    is_implicit boolean, -- the aspect is implied but not named, or null for a discovered aspect
    evidence varchar not null,
    is_labelled boolean not null default false -- from a user label, not a prediction
);

-- One row per critical complaint in staging.reviews, with its current status.
create table staging.critical_cases (
    review_id varchar not null,
    aspect_id varchar not null,
    status varchar not null, -- flagged, borderline, confirmed or rejected
    reason varchar not null, -- why the complaint has this status
    probability double, -- the model's probability of the aspect
    evidence varchar
);

-- The statements in which a review may report a problem: one row for each catalogue problem that
-- the encoder predicts from a statement, or else one row with a NULL problem_id.
create table staging.complaint_clauses (
    review_id varchar not null,
    position integer not null, -- noqa: RF04
    clause varchar not null, -- as written
    text varchar not null, -- normalised
    problem_id varchar,
    membership double
);

-- The reviews whose clauses have been matched with the problems.
create table staging.counted_reviews (
    review_id varchar not null
);

-- One row per review and problem that it reports. A review can have several rows, or none.
create table staging.review_problems (
    review_id varchar not null,
    problem_id varchar not null,
    membership double not null,
    evidence varchar not null
);
