alter table review_versions add column store varchar default 'play'; -- play or apple
alter table review_versions add column country varchar; -- such as gh, where the source knows it
alter table review_versions add column version_id bigint;
-- The batch that brought the version. 0 stands for all that came before batches were recorded.
alter table review_versions add column batch_id integer default 0;

update review_versions set version_id = rowid;

alter table quarantine add column import_id integer;

-- One row for each `softabsa import`.
create table imports (
    import_id integer not null,
    imported_at timestamp not null,
    undone_at timestamp
);

-- One row for each imported file, and for each app's share of a scrape, in order of arrival.
create table batches (
    batch_id integer not null,
    import_id integer, -- null for a scrape
    source varchar not null,
    arrived_at timestamp not null,
    precision_seconds integer not null,
    has_replies boolean not null,
    n_new integer not null,
    n_updated integer not null
);

-- The apps of each import.
create table imported_apps (
    import_id integer not null,
    app_id varchar not null,
    app_name varchar -- what the file called it, unless it had its name from elsewhere
);

-- What one batch said of a version. A version's own row speaks for the batch that brought it until
-- another batch changes it, so that most versions need no row here.
create table sightings (
    version_id bigint not null,
    batch_id integer not null,
    review_id varchar,
    app_id varchar not null,
    reviewed_at timestamp not null,
    text varchar, -- only where it is not the version's, as when one of the two has a title
    country varchar,
    app_version varchar,
    thumbs_up integer,
    replied_at timestamp,
    -- Batch 0 has no row in `batches` to give these.
    precision_seconds integer,
    last_scraped_at timestamp,
    former_id varchar
);

-- What recognises an erased review when it comes again: its ids, and a hash of each of its texts.
create table forgotten_versions (
    review_id varchar not null,
    text_key ubigint,
    is_text_distinctive boolean, -- too long for two people to write by chance
    app_id varchar,
    reviewed_at timestamp,
    precision_seconds integer,
    stars tinyint
);

-- Spacing and titles do not count, since sources differ in them.
create macro text_key_of(body) as md5_number_lower(translate(body, e' \n\t', ''));

-- How far an id can be relied on: 0 if we made it up, 2 if it is the one that the store lists
-- publicly, and 1 for others, such as Play's old ids and those of App Store Connect.
create or replace macro id_rank(review_id) as
case
    when review_id is null or starts_with(review_id, 'noid-') then 0
    when starts_with(review_id, 'gp:') or starts_with(review_id, 'rating-') then 1
    when starts_with(review_id, 'apple-') and try_cast(review_id[7:] as bigint) is null then 1
    else 2
end;
