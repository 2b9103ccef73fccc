create table apps (
    app_id varchar primary key,
    app_name varchar not null,
    category varchar,
    is_multi_country boolean not null default false
);

-- An edit keeps the review's id and moves its time. A star-only rating has no text.
create table review_versions (
    review_id varchar not null,
    app_id varchar not null,
    reviewed_at timestamp not null,
    stars tinyint not null,
    text varchar,
    app_version varchar,
    thumbs_up integer,
    replied_at timestamp,
    source varchar not null,
    first_seen_at timestamp not null,
    last_scraped_at timestamp, -- null for a version that is known from files alone
    precision_seconds integer not null default 1, -- 60 or 86400 where a file gave no more
    text_key ubigint, -- a hash of the text without its title and spacing
    former_id varchar -- the id it had until a source gave a better one
);

-- A bad row's columns may have shifted, so its words are never kept: one may be a name.
create table quarantine (
    quarantined_at timestamp not null,
    source varchar not null,
    app_id varchar,
    reason varchar not null,
    file_row integer,
    shape varchar
);

-- The newest version of each review up to and including a day. At equal times, Play beats a file.
create macro latest_versions(last_day) as table
    select * from review_versions -- noqa: AM04
    where reviewed_at < last_day + interval 1 day
    qualify row_number() over (
        partition by review_id
        order by
            reviewed_at desc, last_scraped_at desc nulls last, first_seen_at desc,
            text_key asc, stars asc
    ) = 1;

-- How far an id can be relied on: 0 if we made it up, 1 if Play no longer uses it, else 2.
create macro id_rank(review_id) as
case
    when review_id is null or starts_with(review_id, 'noid-') then 0
    when starts_with(review_id, 'gp:') or starts_with(review_id, 'rating-') then 1
    else 2
end;
