create table scrapes (
    run_id varchar not null,
    app_id varchar not null,
    kind varchar not null, -- nightly or deep
    started_at timestamp not null,
    finished_at timestamp not null,
    is_complete boolean not null,
    n_fetched integer not null,
    n_new integer not null,
    n_updated integer not null,
    n_quarantined integer not null,
    n_deleted integer not null default 0,
    n_restored integer not null default 0,
    error varchar
);

-- The newest review of the last complete walk. Imported reviews never move it.
create table watermarks (
    app_id varchar not null,
    language varchar not null,
    newest_review_at timestamp not null,
    primary key (app_id, language)
);

-- Each stored review that Play has listed, and how many complete scans in a row have missed it.
create table listings (
    review_id varchar not null,
    app_id varchar not null,
    language varchar not null,
    reviewed_at timestamp not null,
    n_scans_missed integer not null
);

-- The review itself stays in review_versions, and counts again once Play lists it again.
create view deleted_reviews as
select
    review_id,
    app_id
from listings
where n_scans_missed >= 2;
