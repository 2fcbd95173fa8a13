# What turns up in an address column and belongs to no field. The notation and the pools are grammar.yaml's.

# Words beside a field, by where they stand.
before_all: 3*{lead_in} | {placeholder} | {contact} | {serial}
between_fields: 6*{placeholder} | {contact} | {remark}
after_all: 12*{contact} | 3*{placeholder} | 3*{remark} | {date} | {coordinates}
for_postcode: 3*{area}-{line} | 2*{phone} | 2*{placeholder} | {date}
after_number: 5*block of | 2*Block | 2*blk | blk of
after_locality: 8*{name} County | {name} Parish | {name} Cnty | County of {name}

lead_in: "Address: | Addr: | Ship to: | Bill to: | Deliver to | Located at | Mail to | Location: | near | Home: | Work:"
placeholder: >
  4*nan | 2*NaN | 4*NULL | 3*None | 3*N/A | NA | n.a. | #N/A | <NA> | nil | undefined | 2*Unknown | UNK | TBD | TBA | - | --
  | ? | ??? | xxx | (blank) | not provided | not available | no address | missing | empty | same | same as above | various
contact: 9*{phone} | 4*{phone_word} {phone} | {phone} {extension} | 2*{email} | 2*{link}
phone: >
  5*{area}-{area}-{line} | 4*({area}) {area}-{line} | 4*{area}-{line} | 2*{area}.{area}.{line} | {area} {area} {line}
  | 2*{area}{area}{line} | 1-{area}-{area}-{line} | +1 {area} {area} {line} | +1{area}{area}{line} | ({area}){area}-{line}
  | {area}/{area}-{line} | {area}.{line}
area: "{1}{0}{0}"
line: "{0}{0}{0}{0}"
phone_word: "2*Tel | Tel: | Tel. | 2*Phone | Phone: | Ph | Ph: | Fax | Fax: | Cell | Mobile: | call"
extension: x{1}{0}{0} | ext {1}{0} | ext. {1}{0}{0}
email: "{first_name}@{site} | {first_name}.{pooled_word}@{site} | {noun}@{site} | {pooled_word}{1}{0}@{site}"
link: www.{site} | 2*https://{site} | http://www.{site}/{noun} | https://{site}/{noun}/{number} | https://{site}/{letter} | {site}
site: "{pooled_word}.{ending} | {noun}.{ending} | {coined}.{ending}"
ending: 5*com | 2*org | net | gov | edu | io
remark: >
  2*{instruction} | 2*({instruction}) | gate code {line} | (closed) | (vacant) | (new) | (mailing) | (billing) | (primary)
instruction: >
  leave at door | ring bell | call first | do not mail | deliver after {1}pm | use side door | beware of dog | see notes
  | return to sender | no deliveries | signature required | {verb} the {noun}
date: >
  {1}/{1}/20{1}{0} | {1}{0}/{1}{0}/{1}{0} | 20{1}{0}-0{1}-{1}{0} | {month} {1}{0}, 20{1}{0} | {1} {month} 20{1}{0}
  | {month} 19{1}{0}
month: January | February | March | April | June | July | September | October | November | December | Jan | Feb | Sep | Dec
coordinates: ({1}{0}.{line}, -{1}{0}.{line}) | {1}{0}.{line}{0}{0} -1{0}{0}.{line}{0}{0}
serial: "{paper} {account} | {paper} {number} | {paper} #{number} | {paper} No. {account} | {paper}: {letter}{letter}-{account}"
paper: >
  Order | Invoice | Ticket | Case | Policy | Claim | Receipt | Item | SKU | Part | Serial | Tracking | Model | Batch | Page
  | Chapter | Version | Error | Check | Quote | Form | Total | Flight | {noun} | {coined}

# Whole strings that are no address. No list can hold every word, so some are coined: a number before unknown words, with no
# suffix or town, then stays in doubt.
no_address: >
  8*{quantity} | 8*{sentence} | 5*{serial} | 3*{placeholder} | 5*{contact} | 2*{date} | 3*{phrase} | {instruction} | 2*{amount}
  | {marks} | {coordinates} | {code}
quantity: >
  3*{number} {measure} | 4*{number} {measure} {thing} | 2*{number} {measure} of {thing} | 3*{number} {phrase} | {number}% {thing}
  | {phrase} {number} {measure} | {number} x {number} {measure} | {number} {thing} {link_word} {thing}
phrase: 2*{thing} | 3*{adjective} {thing} | 2*{thing} {thing} | {thing} {link_word} {thing} | {adjective} {adjective} {thing}
sentence: >
  3*{opener} {verb} {determiner} {phrase} | 2*{opener} {verb} {determiner} {thing} {link_word} {determiner} {phrase}
  | 2*{determiner} {phrase} {copula} {adjective} | {verb} {number} {phrase} | {opener} {verb} {link_word} {date}
  | {determiner} {thing} {copula} {link_word} {determiner} {thing}. | {greeting} | {greeting}, {opener} {verb} {phrase}
  | {opener} {verb} {quantity}?
thing: 4*{noun} | {noun}s | 2*{coined}
coined: "{syllable}{syllable} | {syllable}{syllable}{tail} | {syllable}{tail} | {syllable}{syllable}{syllable}"
syllable: >
  ab | ac | al | ap | ba | be | bi | ca | chi | com | con | de | di | dis | ex | fa | fi | for | ga | im | in | la | li | ma | me | mi
  | mo | ne | nu | ob | pa | pe | pla | po | pre | pro | qui | ra | re | sa | se | sim | so | sta | sub | ta | te | tri | un | va | vi
tail: tion | ment | ing | ed | er | able | ive | ity | al | ous | ic | ly | ness | ure | s | ent | ize | um
amount: ${number} | ${number}.{0}{0} | {number}.{0}{0} USD | {1}{0}% | {1}{0}:{1}0 | {1}:{1}0 pm | {1},{area}.00 | v{1}.{0}.{0}
marks: "- | . | , | ... | ? | * | _ | / | -- | () | !!! | , , , | ; | 0.0"
code: "{letter}{letter}{account} | {noun}_{noun} | {noun}_{number}.pdf | {area}-{1}{0}-{line} | {line} {line} {line} {line} | 1{0}{0}.{1}{0}.{1}.{1}{0}"

measure: >
  percent | pct | kg | g | mg | lb | lbs | pounds | oz | ml | liters | gallons | inches | inch | cm | mm | feet | sq ft | pieces | pcs
  | pack | count | items | dollars | cents | minutes | hours | days | weeks | months | years | degrees | watts | volts | GB | calories
  | people | times | pages | pairs | cups | tons | copies
opener: >
  3*please | 2*I | we | you | they | can you | I would like to | we need to | I can't | do not | how do I | let me | he will | why did you
  | thanks for the help, I will | it does not | when can I
greeting: hello | hi there | thank you | thanks | good morning | yes | no | ok | test | testing | hello world | sorry | asdf | lorem ipsum
verb: >
  send | call | check | cancel | confirm | update | change | order | buy | pay | need | want | have | get | make | find | fix | use | see
  | read | write | add | remove | reset | return | receive | review | know | think | take | give | ask | keep | start | stop | try | open
determiner: 5*the | 2*a | 2*my | your | our | this | that | some | all | any | their | every
copula: 3*is | 2*was | are | were | is not | has been | will be | seems
link_word: 2*for | 2*with | and | to | of | in | on | from | by | or | without | about | after | per
adjective: >
  good | bad | small | large | medium | extra | fresh | organic | free | cheap | broken | late | wrong | ready | pending | approved | paid
  | overdue | active | inactive | damaged | available | required | invalid | final | annual | monthly | daily | total | best | quick | easy
  | heavy | soft | pure | plastic | wooden | stainless | wireless | digital | purple | pink | yellow | frozen | used | simple | different
noun: >
  account | answer | balance | battery | bottle | bread | budget | cable | car | card | chair | cheese | chicken | coffee | computer
  | contract | copy | cost | customer | data | date | delivery | description | discount | document | dog | dress | egg | email | employee
  | error | fabric | fee | file | flour | food | game | glass | help | idea | information | issue | jacket | job | key | laptop | leather
  | letter | list | meeting | message | milk | money | movie | music | name | note | number | oil | package | paper | password | payment
  | pencil | phone | photo | pizza | plan | polyester | price | printer | problem | product | profit | project | question | rate | reason
  | record | refund | report | request | result | sale | sample | screen | screw | service | shirt | shoe | size | soap | software
  | status | steel | story | subject | sugar | system | table | tax | team | text | thing | time | tire | tomato | tool | type | user
  | value | video | warranty | weather | website | week | weight | wool | work | year
