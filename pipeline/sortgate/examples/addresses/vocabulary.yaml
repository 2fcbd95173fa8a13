# Each entry is the full word, its postal abbreviation, then other spellings that people use.
suffixes: >
  Alley/Aly, Avenue/Ave/Av/Avn, Bay/Bay, Bend/Bnd, Bluff/Blf, Boulevard/Blvd/Bl/Boul, Bypass/Byp,
  Causeway/Cswy, Center/Ctr/Centre, Chase/Chase, Circle/Cir/Cr/Crcl, Close/Close, Commons/Cmns,
  Concourse/Conc, Court/Ct/Crt, Cove/Cv, Creek/Crk, Crescent/Cres, Crossing/Xing, Drive/Dr/Drv,
  Expressway/Expy/Expwy, Extension/Ext, Freeway/Fwy/Frwy, Gardens/Gdns, Glen/Gln, Green/Grn, Grove/Grv,
  Heights/Hts, Highway/Hwy/Hiway/Hgwy/Hy, Hill/Hl, Hollow/Holw, Knoll/Knl, Landing/Lndg, Lane/Ln/La,
  Loop/Loop/Lp, Manor/Mnr, Meadows/Mdws, Oval/Oval, Park/Park/Pk, Parkway/Pkwy/Pky/Pkway/Py, Pass/Pass,
  Path/Path, Pike/Pike/Pke, Place/Pl/Plc, Plaza/Plz, Point/Pt/Pointe, Ridge/Rdg, Road/Rd, Route/Rte/Rt,
  Row/Row, Run/Run, Square/Sq, Street/St/Str/Strt, Terrace/Ter/Terr, Trace/Trce, Trail/Trl/Tr,
  Turnpike/Tpke/Tpk, View/Vw, Vista/Vis, Walk/Walk, Way/Way/Wy
directions: >
  North/N/No, South/S/So, East/E, West/W,
  Northeast/NE/N.E./N E, Northwest/NW/N.W./N W, Southeast/SE/S.E./S E, Southwest/SW/S.W./S W
place_words: >
  Beach/Bch/Bh, Branch/Br, Center/Ctr, City/Cty/Cy, Creek/Crk, Falls/Fls, Fort/Ft, Gardens/Gdns, Grove/Grv,
  Harbor/Hbr, Heights/Hts/Hgts, Hills/Hls, Island/Is, Junction/Jct, Lake/Lk, Mount/Mt, Mountain/Mtn, Park/Pk,
  Point/Pt, Port/Prt, Saint/St, Springs/Spgs, Station/Sta, Township/Twp/Tw, Valley/Vly/Vy, Village/Vlg
states: >
  Alabama/AL/Ala., Alaska/AK, Arizona/AZ/Ariz., Arkansas/AR/Ark., California/CA/Calif./Cal,
  Colorado/CO/Colo., Connecticut/CT/Conn., Delaware/DE/Del., District of Columbia/DC/D.C., Florida/FL/Fla.,
  Georgia/GA/Ga., Hawaii/HI, Idaho/ID, Illinois/IL/Ill., Indiana/IN/Ind., Iowa/IA, Kansas/KS/Kan.,
  Kentucky/KY/Ky., Louisiana/LA/La., Maine/ME, Maryland/MD/Md., Massachusetts/MA/Mass., Michigan/MI/Mich.,
  Minnesota/MN/Minn., Mississippi/MS/Miss., Missouri/MO/Mo., Montana/MT/Mont., Nebraska/NE/Neb.,
  Nevada/NV/Nev., New Hampshire/NH/N.H., New Jersey/NJ/N.J., New Mexico/NM/N.M., New York/NY/N.Y.,
  North Carolina/NC/N.C./N Carolina, North Dakota/ND/N.D./N Dakota, Ohio/OH, Oklahoma/OK/Okla.,
  Oregon/OR/Ore., Pennsylvania/PA/Pa./Penn, Rhode Island/RI/R.I., South Carolina/SC/S.C./S Carolina,
  South Dakota/SD/S.D./S Dakota, Tennessee/TN/Tenn., Texas/TX/Tex., Utah/UT, Vermont/VT/Vt., Virginia/VA/Va.,
  Washington/WA/Wash., West Virginia/WV/W.Va./W Virginia, Wisconsin/WI/Wis., Wyoming/WY/Wyo.,
  Puerto Rico/PR/P.R., Virgin Islands/VI, Guam/GU
