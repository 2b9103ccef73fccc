-- How far each list has been read. Imported reviews never move it.
create table bookmarks (
    app_id varchar not null,
    source varchar not null,
    list_name varchar not null, -- Play's language, or Apple's country
    newest_review_at timestamp not null, -- the next night reads back to this, and a little more
    -- Until the list has once been read to its end: how far, and where to go on.
    backfilled_to timestamp,
    backfill_token varchar,
    primary key (app_id, source, list_name)
);

insert into bookmarks (app_id, source, list_name, newest_review_at)
select
    app_id,
    'play' as source,
    language,
    newest_review_at
from watermarks;

drop table watermarks;
