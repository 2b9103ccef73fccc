alter table alerts add column problem_id varchar;
alter table alerts add column started_on date;
update alerts set started_on = period_start
where kind in ('complaint_spike', 'volume_surge');

-- Other people's words stay out of the message, so that they can be withheld or erased.
alter table alerts add column examples varchar[]; -- one for each of example_review_ids
alter table alerts add column error varchar;

update alerts set
    examples = string_split(regexp_extract(message, ' Examples: “(.*)”$', 1), '” “'),
    message = regexp_replace(message, ' Examples: “.*”$', '')
where kind = 'complaint_spike' and regexp_matches(message, ' Examples: “.*”$');

update alerts set
    error = regexp_extract(message, ' Error: “(.*)”$', 1),
    message = regexp_replace(message, ' Error: “.*”$', '')
where kind = 'freshness' and regexp_matches(message, ' Error: “.*”$');

-- A review that held quotation marks was cut in two, and no part can be tied to its review.
update alerts set examples = null
where len(examples) != len(example_review_ids);
