-- The days on which a source would have shown every review of an app. Outside them, having no
-- review says nothing. Rows may overlap.
create table coverage (
    app_id varchar not null,
    store varchar not null,
    source varchar not null, -- as in review_versions
    import_id integer, -- null for a scrape
    first_day date not null,
    last_day date not null,
    has_replies boolean not null -- false if the source does not say whether a review was answered
);

-- The same, with rows that touch or overlap joined into one.
create view covered_spans as
with marked as (
    select
        app_id,
        store,
        first_day,
        last_day,
        coalesce(first_day > max(last_day) over earlier + 1, true) as is_start
    from coverage
    window earlier as (
        partition by app_id, store order by first_day, last_day
        rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select
        *,
        count_if(is_start) over (partition by app_id, store order by first_day) as span
    from marked
)

select
    app_id,
    store,
    min(first_day) as first_day,
    max(last_day) as last_day
from numbered
group by app_id, store, span;

create view covered_days as
select
    app_id,
    store,
    unnest(generate_series(first_day, last_day, interval 1 day))::date as day
from covered_spans;

-- What a file covers, from a table of its app_id, store, source and reviewed_at: each app's first
-- day to its last. Files are often several exports joined, so a week or more of silence is a gap if
-- the four weeks on either side would have filled it with 30 reviews.
create macro file_spans(file_rows) as table
    with days as (
        select
            app_id,
            store,
            source,
            reviewed_at::date as day,
            count(*) as n_reviews
        from query_table(file_rows)
        group by all
    ),

    rates as (
        select
            app_id,
            store,
            source,
            day,
            sum(n_reviews) over (app range interval 27 day preceding) / 28 as rate_before,
            sum(n_reviews) over (
                app range between current row and interval 27 day following
            ) / 28 as rate_after
        from days
        window app as (partition by app_id, store, source order by day)
    ),

    silences as (
        select
            *,
            day - lag(day) over app - 1 as n_days,
            n_days * least(lag(rate_before) over app, rate_after) as n_expected
        from rates
        window app as (partition by app_id, store, source order by day)
    ),

    numbered as (
        select
            *,
            count(*) filter (where n_days >= 7 and n_expected >= 30) over (
                partition by app_id, store, source order by day
            ) as span
        from silences
    )

    select
        app_id,
        store,
        source,
        min(day) as first_day,
        max(day) as last_day
    from numbered
    group by app_id, store, source, span;

-- Earlier imports left no record but their rows. Only a reply shows that a file had the column.
with imported as (
    select
        app_id,
        source,
        reviewed_at,
        'play' as store,
        count(replied_at) over (partition by app_id, source) > 0 as has_replies
    from review_versions
    where source != 'play'
)

insert into coverage by name
select distinct
    spans.app_id,
    spans.store,
    spans.source,
    spans.first_day,
    spans.last_day,
    imported.has_replies
from file_spans('imported') as spans
inner join imported on spans.app_id = imported.app_id and spans.source = imported.source;

-- Earlier scrapes reach from the oldest review that Play listed to the last complete scrape.
with seen as (
    select
        app_id,
        reviewed_at::date as day
    from review_versions
    where last_scraped_at is not null
    union all
    select
        app_id,
        finished_at::date as day
    from scrapes
    where is_complete
)

insert into coverage by name
select
    app_id,
    'play' as store,
    'play' as source,
    min(day) as first_day,
    max(day) as last_day,
    true as has_replies
from seen
group by app_id;
