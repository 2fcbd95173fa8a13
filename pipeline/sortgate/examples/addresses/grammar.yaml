# The forms of synthetic fields. `|` separates alternatives, `5*` weights one, and `{rule}` expands another.
# Rules that are not defined here are the pools in synthetic.py, and the `city`, `state` and `zip` of one place.

# Label sequences to add to the training split's, which holds few partial addresses. Two streets meet.
layout: >
  14*house_number street | 6*street | 6*locality region | 4*locality region postcode | 2*locality | 2*postcode
  | region | region postcode | 2*locality postcode | 6*house_number street locality | 3*street locality
  | 3*house_number street postcode | 6*house_number street locality region | 3*street locality region
  | 2*street locality region postcode | street postcode | street unit | 5*house_number street unit
  | 2*house_number street unit locality | house_number street unit postcode | house_number street region postcode
  | 2*street street | 2*street street locality region | street street locality region postcode
  | 2*po_box | po_box locality region | 3*po_box locality region postcode | 2*venue | 2*venue locality region
  | unit | 2*recipient | unit house_number street | 2*unit house_number street locality region postcode
  | 2*venue house_number street locality region postcode | venue unit house_number street locality region
  | 2*house_number street venue locality region postcode | house_number street venue unit locality region postcode
  | 3*recipient house_number street locality region postcode | 2*recipient po_box locality region postcode
  | recipient house_number street unit locality region postcode | house_number street po_box locality region postcode
  | 2*house_number street locality region postcode country | locality region country
  | house_number street postcode locality | locality region postcode house_number street
joiner: 5*& | 4*and | at | @ | /
corner: 3*Corner of | {quadrant} corner of | Intersection of | Junction | Jct

# Lines of a mailing list, which are written the post office's way.
postal_layout: >
  50*house_number street locality region postcode | 22*house_number street unit locality region postcode
  | 10*po_box locality region postcode | 2*house_number street po_box locality region postcode
  | 3*recipient house_number street locality region postcode | recipient po_box locality region postcode
  | 2*recipient house_number street unit locality region postcode | unit po_box locality region postcode
  | 3*house_number street locality region | 3*house_number street locality postcode
  | house_number street unit locality postcode

house_number: >
  170*{number} | 4*{number}{letter} | 3*{number} {door} | 2*{number}-{letter} | 3*{number} 1/2
  | 3*{number}-{number} | {1}{0}-{0}{0} | 2*{spelt} | {grid}{1}{0}{0}{0} | {grid}{1}{0}{grid}{1}{0}{0}{0}
  | {grid}{1}{0}{0} {grid}{1}{0}{0}{0} | 0 | 2*{number}{fraction} | {number} {fraction}
fraction: 5*½ | ¼ | ¾ | ⅓
number: 2*{1} | 4*{1}{0} | 9*{1}{0}{0} | 2*{1}00 | 12*{1}{0}{0}{0} | 2*{1}{0}00 | 3*1{0}{0}{0}{0} | {1}{0}{0}{0}{0}
door: 4*A | 4*B | 2*C | D | F | G | R # Not N, S, E or W, which would be the street's directional.
grid: 2*N | 2*W | S | E
spelt: 6*One | 2*Two | Three | Four | Five | Six | Seven | Ten

street: >
  14*{real_street} | 66*{whole_street} | 6*{name} | 8*{direction} {name} | 2*{direction} {nth}
  | {name} {direction}
whole_street: >
  18*{pooled_street} | 22*{name} {suffix} | 15*{direction} {name} {suffix} | 7*{name} {suffix} {direction}
  | {name} {suffix}, {quadrant} | 2*{nth} {suffix} | 5*{direction} {nth} {suffix} | 3*{nth} {suffix} {direction}
  | 7*{highway} | 2*{direction} {highway} | 2*{highway} {direction} | 11*{odd_street}
odd_street: >
  3*{name} {direction} {suffix} | 3*{name} {suffix} {rare_suffix} | 2*{name} {rare_suffix} {suffix}
  | 2*{direction} {name} {suffix} {direction} | {name} {suffix} {direction} {suffix} | 3*{person} {suffix}
  | {direction} {person} {suffix} | Avenue {letter} | {direction} Avenue {letter} | {letter} {suffix}
  | {letter} {suffix} {quadrant} | 2*{direction} {1}{0}0 {direction} | 2*{spanish} {name} | Avenue of the {name}
  | 2*Old {name} {suffix} | Saint {first_name} {suffix} | St. {first_name} {suffix} | {direction} {suffix}
  | {name} and {name} {suffix} | {state_name} {suffix} | {direction} {state_name} {suffix} | {highway} {branch}
  | {pooled_word} & {pooled_word} {suffix} | {spanish} {particle} {pooled_word} | {direction} {spanish} {name}
  | {direction} Saint {first_name} | {honoured} {suffix} | {direction} {honoured} | {direction} {honoured} {suffix}
  | {direction} {1}{0}00 {direction} | {letter} {letter} {pooled_word} {suffix} | {name} {venue_kind} {suffix}
  | {nth} {suffix} {rare_suffix} | {direction} {name} {suffix} Ext | US {route} Highway {direction}
honoured: Martin Luther King Jr | Dr Martin Luther King | {person} Jr | {rank} {pooled_word} | {rank} {person}
rank: General | Dr. | Captain | Governor | President
particle: 2*de | 2*del | de la | de los | la
name: 14*{pooled_name} | 3*{town} | 2*{pooled_word} {pooled_word}
suffix: 8*Street | 7*Avenue | 6*Road | 5*Drive | 2*Boulevard | 2*Lane | Court | Parkway | Place | 10*{rare_suffix}
direction: 3*North | 3*South | 3*East | 3*West | 4*{quadrant}
quadrant: Northeast | Northwest | Southeast | Southwest
nth: 6*{ordinal} | {spelt_ordinal}
spelt_ordinal: First | Second | Third | Fourth | Fifth | Sixth | Seventh | Eighth | Ninth | Tenth
spanish: Via | Calle | Camino | Avenida | Paseo | Rue | El Camino | Camino del | Via de
highway: >
  20*{highway_type} {route} | {highway_type} No {route} | I-{1}{0} | US-{1}{0} | {state_code}-{1}{0}
  | 2*{local_road} {long_route}
local_road: 3*County Road | CR | Co Road | Private Road | Farm Road | Road | Forest Road
long_route: "{1}{0}{0}{0}{0} | {1}{0}{0}{0}" # As long as a ZIP code.
highway_type: >
  7*Highway | 4*Route | 3*US Highway | U.S. Highway | US Route | US | 3*State Route | 2*State Road
  | 2*State Highway | 4*County Road | Co Road | County Highway | County Route | CR | SR | FM | Farm Road | Interstate
  | I | Loop | Spur | Business | Old Highway | Old Route | Township Road | Road | {state_code} Highway
  | {state_name} Highway | Ranch Road | {pooled_word} County Road
route: 2*{1} | 6*{1}{0} | 5*{1}{0}{0} | {1}{0}{0}{0} | {1}{0}{letter} | {lettered_route}
lettered_route: "{letter} | {letter}{letter}"
branch: Business | Bypass | Bus | Alt | Frontage Road | Service Road

unit: >
  8*{real_unit} | 28*{unit_type} {unit_id} | 7*# {unit_id} | 5*#{unit_id} | 2*{unit_type} # {unit_id}
  | {unit_type} #{unit_id} | # {unit_type} {unit_id} | 4*{unit_id} | 5*{floor} | 2*{floor}{comma} {unit_type} {unit_id}
  | 3*{building} {short_id}{comma} {unit_type} {unit_id} | 2*{building} {short_id} | 4*{mail_stop} {number}
  | {unit_type} {unit_id} {mail_stop} {stop_id} | {unit_type}{1}{0}{0} | {unit_word} | 2*{mail_stop} {stop_id}
  | {unit_type} {unit_id}{comma} {building} {short_id} | {unit_type} {unit_id}{comma} {floor}
  | {mail_stop} {number} {floor} | {unit_type} {short_id} {direction} | {reference} {account}
  | {direction} Tower{comma} {unit_type} {unit_id} | {floor} Conference Room
stop_id: 3*# {number} | 2*{1}{0}{0}{0}{0}{0} | {letter}{1}{0}{0} | {letter}{letter} {number} | {letter}{letter}-{1}{0}
reference: "Ref No. | Ref # | Acct # | Client Code | ID"
account: "{1}{0}{0}{0}{0} | {1}{0}{0}{0}{0}{0}{0}{0} | 000{0}{0}{0}{0}{0}{0}"
unit_type: >
  8*Suite | 8*Ste | 3*Ste. | 7*Apt | 3*Apt. | 2*Apartment | 6*Unit | 2*Room | Rm | Lot | No | Spc | Space | Trlr
  | Office | Condo | Flat | Unit
unit_id: >
  3*{1} | 3*{1}{0} | 5*{1}0{0} | 3*{1}{0}{0} | 3*{1}00 | 2*{1}{0}0{0} | 3*{letter} | 3*{1}{letter} | {1}{0}{letter}
  | {letter}{1} | {letter}-{1}{0} | {letter}{1}0{0} | {1}0{0} {letter} | {1}-{letter} | {1}0{0}-{1}{0}{0}
  | {1}{0}-{1}{letter} | {letter}{letter} | {letter}-{1}0{0}
short_id: 2*{1} | 2*{letter} | {1}{0} | {1}00
floor: 5*{nth} {floor_word} | 2*{floor_word} {1} | {floor_word} {1}{0} | {1} {floor_word}
floor_word: 4*Floor | 2*Fl | Flr
building: 3*Bldg | Bldg. | 2*Building | Bld | Blg | Tower
mail_stop: 4*Dept | Dept. | Department | 2*PMB | MSC | MS | MC | Mail Code | Mail Stop | Mailstop | Bin | Mailbox
unit_word: Rear | Front | Frnt | Bsmt | Basement | Lobby | Upper | Lower Level | Penthouse | Ground Floor | PH

po_box: 2*{real_po_box} | 10*{box} {box_id} | 5*{rural} {rural_id}{comma} Box {box_id} | {rural} {rural_id}
box: >
  12*PO Box | 8*P.O. Box | 3*P O Box | 2*P. O. Box | 4*Box | Post Office Box | POB | P.O.Box | P.O Box | PO Drawer
  | Drawer | Lockbox | Lock Box | PO Bx
box_id: 16*{number} | 4*{1}{0}{0}{0}{0}{0} | 2*# {number} | #{number} | {1}{0}{letter} | {1}{0} {letter} | {letter}
rural: >
  6*RR | R.R. | 2*Rural Route | Rt | Route | Rte | 2*HC | HCR | HC Route | Star Route | Highway Contract Route
  | Hwy Contract Rte | RFD | PSC
rural_id: 5*{1} | 3*{1}{0} | 2*# {1} | {1}{0}{letter}

venue: >
  3*{real_venue} | 10*{name} {venue_word} | 2*{pooled_word} {venue_kind} {venue_word} | The {name} {venue_word}
  | {spelt} {pooled_word} {venue_word} | {person} {venue_word} | University of {state_name}
  | 2*{number} {name} {office_word} | The {pooled_word} | {name} {estate_word}
office_word: 3*Tower | 2*Building | 2*Bldg
estate_word: Flats | Gardens | Commons | Square | Village | Harbor | Field | Place
venue_word: >
  4*Building | 2*Bldg | 4*Tower | Towers | 4*Center | 2*Plaza | 2*Mall | 2*Hall | 3*Apartments | Apts | Airport
  | Hospital | Station | Hotel | Inn | Lodge | Lofts | House | Library | Museum | Stadium | College | University
  | High School | Campus | Complex | Shopping Center | Office Park | Estates | Courthouse
venue_kind: Medical | Professional | Financial | Business | Memorial | Federal | Regional | Corporate | Town
recipient: >
  2*{real_recipient} | 6*{person} | 6*{company} | 3*{care_of} {person} | 2*{care_of} {company}
  | {care_of} {department} | {company} {care_of} {person} | {title} {person} | {person}{comma} {company}
  | {first_name} & {person} | {person} {company} | {customer} # {account} | {pooled_word} {first_name} {letter}
  | {department} | {care_of} {title} {person} | {care_of} {pooled_word}
customer: "2*Client | Customer | Re: Acct"
person: 6*{first_name} {pooled_word} | {pooled_word} {pooled_word} | {first_name} {letter} {pooled_word} | {first_name} {letter}. {pooled_word}
company: >
  3*{name} {trade} | 4*{pooled_word} {trade}{comma} {legal} | 2*{name} {legal} | {letter}{letter}{letter} {trade}
  | {pooled_word} & {pooled_word} {trade} | {name} {trade} {trade} {legal}
first_name: >
  James | Mary | John | Patricia | Robert | Jennifer | Michael | Linda | William | Elizabeth | David | Barbara
  | Richard | Susan | Joseph | Jessica | Thomas | Sarah | Charles | Karen | Chris | Nancy | Daniel | Lisa | Mark
  | Maria | Paul | Sandra | Steve | Ashley | Andrew | Kim | Kevin | Emily | Brian | Donna | George | Michelle | Jose
  | Carol | Ed | Amy | Frank | Anna | Luis | Priya | Wei | Tom | Bob | Jane | Peter | Laura | Martin | Helen
title: Mr. | Mrs. | Ms | Dr. | Mr and Mrs
care_of: "3*c/o | 2*C/O | 3*Attn: | 2*Attn | Attention:"
department: Accounts Payable | Accounts Receivable | Billing | Legal Dept | Tax Department | Human Resources
trade: >
  Properties | Management | Realty | Services | Holdings | Associates | Group | Partners | Bank | Insurance | Supply
  | Systems | Consulting | Construction | Foods | Investments | Development | Health | Law Firm | Industries
legal: 4*Inc | 2*Inc. | 4*LLC | Corp | Co | Company | Corporation | Ltd | LP | LLP | Trust

locality: 14*{city} | 2*{real_locality} | {confusing_town}
region: "{state}"
postcode: 66*{zip} | 22*{zip}-{0}{0}{0}{0} | 4*{zip}{0}{0}{0}{0} | 2*{zip} {0}{0}{0}{0} | 2*{1}{0}{0}{0}
country: 5*USA | 3*US | 3*United States | U.S.A. | U.S. | United States of America

comma: "2* | ,"
letter: 6*A | 6*B | 4*C | 4*D | 2*E | 2*F | G | H | J | K | L | M | N | P | R | S | T | V | W
0: 2*0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9
1: 4*1 | 3*2 | 2*3 | 2*4 | 2*5 | 6 | 7 | 8 | 9
